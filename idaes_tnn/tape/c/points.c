/* The external function's latest points: a hash table, and a list in order of use. */
#include <stdlib.h>
#include <string.h>

#include "cache.h"

#ifndef POINT_BUDGET /* Bytes. A test sets less. */
#define POINT_BUDGET ((uint64_t)1 << 28)
#endif
#define MAX_POINTS 8192 /* Also the number of buckets. */

struct Point {
    Point *newer, *older, *next_in_bucket;
    uint64_t hash;
    uint64_t footprint; /* Bytes. */
    Network *network;
    size_t n, *wrt;
    double *x, *values;
    double *jacobian;  /* NULL until it is wanted. */
    double **hessians; /* By output, and likewise. */
};

static Point *buckets[MAX_POINTS], *newest, *oldest;
static size_t n_points;
static uint64_t total_footprint;

/* Derivatives by no input are still results, and NULL would mean that memory ran out. */
static double *new_numbers(size_t rows, size_t columns)
{
    return calloc(rows ? rows : 1, (columns ? columns : 1) * sizeof(double));
}

static uint64_t hessian_footprint(const Point *point)
{
    return 32 + sizeof(double) * TRIANGLE((uint64_t)point->n); /* With the allocator's share. */
}

static void drop_hessians(Point *point)
{
    for (size_t i = 0; point->hessians && i < point->network->tape->n_outputs; i++) {
        if (!point->hessians[i]) continue;
        free(point->hessians[i]);
        point->hessians[i] = NULL;
        point->footprint -= hessian_footprint(point);
        total_footprint -= hessian_footprint(point);
    }
}

static void free_point(Point *point)
{
    drop_hessians(point);
    total_footprint -= point->footprint;
    free(point->hessians);
    free(point->jacobian);
    free(point->values);
    free(point->x);
    free(point->wrt);
    free(point);
}

static void leave_list(Point *point)
{
    *(point->newer ? &point->newer->older : &newest) = point->older;
    *(point->older ? &point->older->newer : &oldest) = point->newer;
}

static Point *head_list(Point *point)
{
    point->newer = NULL, point->older = newest;
    *(newest ? &newest->newer : &oldest) = point;
    return newest = point;
}

static void drop(Point *point)
{
    Point **link = &buckets[point->hash % MAX_POINTS];
    while (*link != point) link = &(*link)->next_in_bucket;
    *link = point->next_in_bucket;
    leave_list(point);
    n_points--;
    free_point(point);
}

void tnn_forget_points(const Network *network)
{
    for (Point *point = newest, *older; point; point = older) {
        older = point->older;
        if (point->network == network) drop(point);
    }
}

/* Counts more memory against the newest point, and drops others to make room. */
static void charge(Point *point, uint64_t bytes)
{
    point->footprint += bytes;
    total_footprint += bytes;
    while (oldest != point && (total_footprint > POINT_BUDGET || n_points > MAX_POINTS))
        drop(oldest);
}

/* The multiplier is 2^64 over the golden ratio. The shifts bring a number's high bits, which are
   all that round numbers differ in, down to those that choose a bucket. */
static uint64_t hash_of(const Network *network, const double *x)
{
    uint64_t hash = (uintptr_t)network, bits;
    for (size_t i = 0; i < network->tape->n_inputs; i++) {
        memcpy(&bits, x + i, sizeof bits);
        hash = (hash ^ bits ^ bits >> 32) * UINT64_C(0x9E3779B97F4A7C15);
        hash ^= hash >> 32;
    }
    return hash;
}

Point *tnn_find_point(Network *network, const double *x, const size_t *wrt, size_t n)
{
    const size_t n_inputs = network->tape->n_inputs, n_outputs = network->tape->n_outputs;
    const uint64_t hash = hash_of(network, x);
    Point **bucket = &buckets[hash % MAX_POINTS], *point;

    for (point = *bucket; point; point = point->next_in_bucket)
        if (point->hash == hash && point->network == network && point->n == n &&
            !memcmp(point->x, x, n_inputs * sizeof *x) &&
            !memcmp(point->wrt, wrt, n * sizeof *wrt)) {
            leave_list(point);
            return head_list(point);
        }

    if (!(point = calloc(1, sizeof *point))) return NULL;
    point->hash = hash, point->network = network, point->n = n;
    point->wrt = malloc((n + 1) * sizeof *wrt);
    point->x = new_numbers(1, n_inputs);
    point->values = new_numbers(1, n_outputs);
    point->hessians = calloc(n_outputs, sizeof(double *));
    if (!point->wrt || !point->x || !point->values || !point->hessians) {
        free_point(point);
        return NULL;
    }
    memcpy(point->wrt, wrt, n * sizeof *wrt);
    memcpy(point->x, x, n_inputs * sizeof *x);
    tnn_values(network->work, x, point->values);
    point->next_in_bucket = *bucket;
    *bucket = head_list(point);
    n_points++;
    charge(point, sizeof *point + 8 * ((uint64_t)n + n_inputs + 2 * n_outputs));
    return point;
}

const double *tnn_point_values(const Point *point) { return point->values; }

const double *tnn_point_gradient(Point *point, size_t output)
{
    if (!point->jacobian) {
        const size_t n_outputs = point->network->tape->n_outputs;
        double *jacobian = new_numbers(n_outputs, point->n);
        if (!jacobian ||
            tnn_jacobian(point->network->work, point->x, point->wrt, point->n, jacobian)) {
            free(jacobian);
            return NULL;
        }
        point->jacobian = jacobian;
        charge(point, sizeof(double) * (uint64_t)n_outputs * point->n);
    }
    return point->jacobian + output * point->n;
}

/* Lists the output, then up to `most` - 1 others whose Hessians the solver is likely to want next:
   those that it has wanted before, or all if they come at no further cost. */
static size_t choose_outputs(const Point *point, size_t output, size_t most, size_t *outputs)
{
    const Network *network = point->network;
    const size_t n_outputs = network->tape->n_outputs;
    const int all = tnn_hessians_come_together(point->n, network->n_asked);
    size_t count = 0;
    for (size_t k = 0; k < n_outputs && count < most; k++) {
        const size_t i = (output + k) % n_outputs;
        if (!point->hessians[i] && (all || network->asked[i])) outputs[count++] = i;
    }
    return count;
}

static void add_hessians(Point *point, size_t output)
{
    const size_t n_outputs = point->network->tape->n_outputs;
    const uint64_t fit = 1 + POINT_BUDGET / 2 / hessian_footprint(point);
    const size_t most = fit < n_outputs ? (size_t)fit : n_outputs;
    size_t *outputs = malloc(most * sizeof *outputs), count = 0, made = 0;
    double **triangles = malloc(most * sizeof *triangles);

    if (point->footprint > POINT_BUDGET / 2) drop_hessians(point);
    if (outputs && triangles) count = choose_outputs(point, output, most, outputs);
    for (; made < count; made++) {
        if (!(triangles[made] = new_numbers(TRIANGLE(point->n), 1))) break;
        point->hessians[outputs[made]] = triangles[made];
        charge(point, hessian_footprint(point));
    }
    if (made && tnn_output_hessians(point->network->work, point->x, point->wrt, point->n, outputs,
                                    made, triangles))
        drop_hessians(point);
    free(outputs);
    free(triangles);
}

const double *tnn_point_hessian(Point *point, size_t output)
{
    point->network->n_asked += !point->network->asked[output];
    point->network->asked[output] = 1;
    if (!point->hessians[output]) add_hessians(point, output);
    return point->hessians[output];
}
