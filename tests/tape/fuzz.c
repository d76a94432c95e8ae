/* Usage: fuzz ROUNDS TAPE...

   Reads and evaluates damaged copies of each tape, then calls the external function on the tapes
   at random. Built with the sanitizers, and with budgets so small that the caches overflow. */
#undef NDEBUG
#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ampl.h"
#include "files.h"
#include "tape.h"

static uint64_t state = 1;

static size_t below(size_t limit)
{
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    return (size_t)(state % limit);
}

/* Of exactly this size, so that the sanitizer sees one byte too many. */
static void *exactly(size_t size) { return memset(malloc(size), 0, size); }

static uint32_t word_at(const unsigned char *bytes, size_t word)
{
    uint32_t value;
    memcpy(&value, bytes + 4 * word, 4);
    return value;
}

/* Changes a count in the header, a field of an instruction, or any word. */
static void damage(unsigned char *bytes, size_t size, size_t n_instructions)
{
    static const uint32_t edges[] = {0, 1, 2, 3, 4, 9, 10, 1u << 16, 1u << 24, (1u << 24) + 1,
                                     1u << 30, 1u << 31, 0x7FF00000, 0x7FEFFFFF, 0xFFFFFFFF};
    const size_t words = size / 4, kind = below(8);
    const size_t at = kind == 0  ? 7 + below(6)
                      : kind < 4 ? words - 1 - below(6 * n_instructions)
                                 : below(words);
    uint32_t value = word_at(bytes, at);
    switch (below(5)) {
    case 0: value = edges[below(sizeof edges / sizeof *edges)]; break;
    case 1: value += (uint32_t)below(5) - 2; break;
    case 2: value ^= 1u << below(32); break;
    case 3: value = word_at(bytes, below(words)); break;
    default: /* A swap with the next word keeps many an instruction's sizes, and not its shape. */
        if (at + 1 == words) break;
        value = word_at(bytes, at + 1);
        memcpy(bytes + 4 * (at + 1), bytes + 4 * at, 4);
    }
    memcpy(bytes + 4 * at, &value, 4);
}

static void evaluate_every_way(const Tape *tape)
{
    static const double inputs[] = {0, 1, -1, 0.3, -0.7, 2, 1e-300, 1e300, INFINITY, NAN};
    const size_t m = tape->n_outputs, n = below(20), count = 1 + below(16), wild = !below(4);
    Workspace *work = tnn_new_workspace(tape);
    double *x = exactly(8 * tape->n_inputs), *y = exactly(8 * m), *triangles[16];
    double *gradient = exactly(8 * n), *jacobian = exactly(8 * m * n);
    double *hessian = exactly(8 * n * n);
    size_t *wrt = exactly(n * sizeof *wrt), outputs[16];

    for (size_t i = 0; i < tape->n_inputs; i++) x[i] = inputs[below(wild ? 10 : 6)];
    for (size_t j = 0; j < n; j++) wrt[j] = below(tape->n_inputs);
    for (size_t k = 0; k < count; k++)
        outputs[k] = below(m), triangles[k] = exactly(8 * TRIANGLE(n));
    tnn_values(work, x, y);
    assert(!tnn_jacobian(work, x, wrt, n, jacobian) && !tnn_gradient(work, x, wrt, n, y, gradient));
    assert(!tnn_hessian(work, x, wrt, n, y, hessian));
    assert(!tnn_output_hessians(work, x, wrt, n, outputs, count, triangles));
    for (size_t k = 0; k < count; k++) free(triangles[k]);
    free(x), free(y), free(gradient), free(jacobian), free(hessian), free(wrt);
    tnn_free_workspace(work);
}

/* Gives whether the reader took the damaged tape. */
static int try_damaged(const unsigned char *bytes, size_t size, const Tape *original)
{
    const size_t kept = below(20) ? size : below(size);
    unsigned char *copy = memcpy(exactly(size), bytes, size), *cut;
    const char *fault;
    Tape *tape;

    for (size_t k = 1 + below(3); k > 0; k--) damage(copy, size, original->n_instructions);
    cut = memcpy(exactly(kept), copy, kept);
    tape = tnn_read_tape(cut, kept, &fault);
    free(copy), free(cut);
    assert(!tape != !fault);
    if (tape && tape->n_slots < 100000) evaluate_every_way(tape);
    tnn_free_tape(tape);
    return !fault;
}

static ExternalFunction *tnn_network;

static void add_function(const char *name, ExternalFunction *function, int type, int n_arguments,
                         void *funcinfo, Exports *exports)
{
    tnn_network = function;
}

static int close_to(double a, double b) { return fabs(a - b) <= 1e-9 * (1 + fabs(b)); }

/* Whatever the caches hold, a call gives what a fresh evaluation does. */
static void check_call(const char *file, const Tape *tape)
{
    const size_t n = tape->n_inputs, output = below(tape->n_outputs), block = below(6);
    const size_t order = below(3), fixed = below(2) ? 0 : n / 2;
    Workspace *work = tnn_new_workspace(tape);
    double *y = exactly(8 * tape->n_outputs), *gradient = exactly(8 * n);
    double *hessian = exactly(8 * n * n), value;
    size_t *wrt = exactly(n * sizeof *wrt);
    int string_first = -1;
    Arguments args = {(int)n + 2, (int)n + 1, &string_first, exactly(8 * (n + 1)), &file};

    if (order > 0) args.derivs = exactly(8 * (n + 1));
    if (order > 1) args.hes = exactly(8 * TRIANGLE(n + 1));
    if (fixed) args.dig = memset(exactly(n + 1), 1, fixed);
    for (size_t i = 0; i < n; i++) wrt[i] = i, args.ra[i] = sin(1.0 + i + block);
    args.ra[n] = (double)output;
    value = tnn_network(&args);
    tnn_values(work, args.ra, y);
    assert(!args.error && value == y[output]);
    for (size_t i = 0; i < tape->n_outputs; i++) y[i] = i == output;
    tnn_gradient(work, args.ra, wrt, n, y, gradient);
    if (order > 1) tnn_hessian(work, args.ra, wrt, n, y, hessian);
    for (size_t j = fixed; j < n; j++) {
        assert(order < 1 || close_to(args.derivs[j], gradient[j]));
        for (size_t i = fixed; i <= j; i++)
            assert(order < 2 || close_to(args.hes[TRIANGLE(j) + i], hessian[i * n + j]));
    }
    free(args.ra), free(args.derivs), free(args.hes), free(args.dig);
    free(y), free(gradient), free(hessian), free(wrt);
    tnn_free_workspace(work);
}

int main(int argc, char **argv)
{
    const size_t rounds = (size_t)atoi(argv[1]);
    Exports exports = {NULL, add_function};
    Tape **tapes = exactly(argc * sizeof *tapes);
    size_t taken = 0;

    for (int i = 2; i < argc; i++) {
        FILE *file = tnn_open(argv[i]);
        const char *fault;
        size_t size;
        unsigned char *bytes = tnn_read_file(file, MAX_BYTES, &size, &fault);
        fclose(file);
        assert((tapes[i] = tnn_read_tape(bytes, size, &fault)));
        for (size_t round = 0; round < rounds; round++) taken += try_damaged(bytes, size, tapes[i]);
        free(bytes);
    }
    for (size_t round = 0; round < rounds / 30; round++) {
        const size_t i = 2 + below((size_t)argc - 2);
        funcadd_ASL(&exports);
        for (size_t k = below(40); k > 0; k--) check_call(argv[i], tapes[i]);
    }
    for (int i = 2; i < argc; i++) tnn_free_tape(tapes[i]);
    free(tapes);
    printf("%zu\n", taken);
    return 0;
}
