/* A tape that has been checked. Nothing that reads one checks it again.

   Every number of an evaluation has a slot: first the constants, then the inputs, then the results
   of each instruction in turn. An operand is a list of earlier slots, so moving, repeating and
   joining tensors take no instruction. */
#ifndef TNN_TAPE_H
#define TNN_TAPE_H

#include "tnn.h"

#define HEADER_SIZE 52

/* They keep every size in bytes below 2^31, so that none overflows a size_t. */
#define MAX_BYTES ((size_t)1 << 30)
#define MAX_SLOTS ((size_t)1 << 24)
#define MAX_INSTRUCTIONS ((size_t)1 << 20)
#define MAX_MULTIPLICATIONS ((uint64_t)1 << 36)

typedef uint32_t Slot;

/* Both lists are in the order of their namesakes in lowering.py. */
typedef enum {
    AFFINE,       /* a[rows, inner] @ weights[inner, columns] + b[rows, columns]; b is constant */
    MATMUL,       /* a[groups, rows, inner] @ b[groups, inner, columns] */
    MULTIPLY_ADD, /* a[rows] * b[rows] + c[rows] */
    MAXIMUM,      /* the greatest in each row of a[rows, inner] */
    FUNCTION,     /* function(a[rows]) */
    N_PRIMITIVES
} Primitive;

typedef enum {
    EXP, LOG, SQRT, RECIPROCAL, SIN, COS, TANH, SIGMOID, SOFTPLUS, NORMAL_CDF, N_FUNCTIONS
} Function;

typedef struct {
    Primitive primitive;
    size_t groups, rows, inner, columns; /* 1 where the primitive has no such axis */
    size_t n_operands, n_results;        /* Slots in a, b and c, which adjoin; and in y. */
    const Slot *a, *b, *c;
    const Slot *y; /* The results, which are consecutive. */
    const double *weights;
    Function function;
} Instruction;

struct Tape {
    size_t n_inputs, n_outputs, n_constants, n_instructions, n_slots;
    size_t longest_axis, largest_matrix; /* What scratch space must hold. */
    size_t footprint;                    /* Bytes. */
    double *numbers;                     /* The constants, then the weights. */
    Instruction *instructions;
    Slot *operands; /* Those of each instruction, then the outputs. */
    Slot *counting; /* 0, 1, 2, ...: lets results be listed as operands are. */
    const Slot *outputs;
};

#endif
