/* What the external function remembers: the tapes that it has read, and its latest points.

   A solver asks for one output at each call, and may interleave the rows of many blocks. So results
   are kept by point, and the least recently used are dropped when a budget is spent. The caller
   holds the lock, and a pointer from here is good until it lets go. */
#ifndef TNN_CACHE_H
#define TNN_CACHE_H

#include "tape.h"

typedef struct Network {
    struct Network *next; /* Used less recently. */
    char *file;           /* Percent-encoded. */
    unsigned char header[HEADER_SIZE];
    int doubted; /* Whether to check that the file still has that header. */
    Tape *tape;
    Workspace *work;
    size_t *wrt;          /* Scratch: as many as the inputs. */
    unsigned char *asked; /* By output: whether its Hessian was ever wanted. */
    size_t n_asked;
} Network;

typedef struct Point Point;

/* The network in a file. Gives NULL and a fault if it cannot be read. */
Network *tnn_find_network(const char *file, const char **fault);

/* Has each network compared with its file when it is next used. */
void tnn_doubt_networks(void);

void tnn_forget_networks(void);

/* The network at x, with derivatives by the n inputs in `wrt`. These four give NULL if memory ran
   out. A Hessian is a triangle, as tnn_output_hessians writes it. */
Point *tnn_find_point(Network *network, const double *x, const size_t *wrt, size_t n);
const double *tnn_point_values(const Point *point);
const double *tnn_point_gradient(Point *point, size_t output);
const double *tnn_point_hessian(Point *point, size_t output);

void tnn_forget_points(const Network *network);

#endif
