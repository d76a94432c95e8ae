/* The AMPL external function tnn_network(tape_file, x_1, ..., x_n, position). */
#include "ampl.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cache.h"
#include "lock.h"

#define USAGE "tnn_network(tape_file, x_1, ..., x_n, position)"

/* The solver reads it after the lock is released. */
static THREAD_LOCAL char message[1024];

/* An evaluation error, from which a solver steps back. A message that began with a quote would
   put off the error until the derivatives are used, by when the step has been taken. */
static double fail(Arguments *args, const char *text)
{
    const size_t nr = (size_t)args->nr;
    for (size_t i = 0; args->derivs && i < nr; i++) args->derivs[i] = NAN;
    for (size_t i = 0; args->hes && i < TRIANGLE(nr); i++) args->hes[i] = NAN;
    args->error = text;
    return NAN;
}

/* An error that no step can mend. It is also printed, though not twice in a row, because Pyomo
   and Ipopt both drop the message. */
static double refuse(Arguments *args, const char *format, ...)
{
    char text[sizeof message];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    if (strcmp(text, message)) fprintf(stderr, "%s\n", text);
    return fail(args, memcpy(message, text, sizeof message));
}

static double give_results(Arguments *args, Network *network, size_t output)
{
    static const char no_memory[] = "tnn_network ran out of memory.";
    const size_t nr = (size_t)args->nr;
    size_t *wrt = network->wrt, n = 0;
    Point *point;

    for (size_t i = 0; i < network->tape->n_inputs; i++)
        if (!args->dig || !args->dig[i]) wrt[n++] = i;
    if (!(point = tnn_find_point(network, args->ra, wrt, n))) return refuse(args, no_memory);
    if (!isfinite(tnn_point_values(point)[output]))
        return fail(args, "tnn_network: the output is not finite here.");

    if (args->derivs) {
        const double *gradient = tnn_point_gradient(point, output);
        if (!gradient) return refuse(args, no_memory);
        if (!tnn_all_finite(gradient, n))
            return fail(args, "tnn_network: a first derivative is not finite here.");
        memset(args->derivs, 0, nr * sizeof(double));
        for (size_t j = 0; j < n; j++) args->derivs[wrt[j]] = gradient[j];
    }
    if (args->hes) {
        const double *hessian = tnn_point_hessian(point, output);
        if (!hessian) return refuse(args, no_memory);
        if (!tnn_all_finite(hessian, TRIANGLE(n)))
            return fail(args, "tnn_network: a second derivative is not finite here.");
        memset(args->hes, 0, TRIANGLE(nr) * sizeof(double));
        for (size_t j = 0; j < n; j++)
            for (size_t i = 0; i <= j; i++) args->hes[TRIANGLE(wrt[j]) + wrt[i]] = *hessian++;
    }
    return tnn_point_values(point)[output];
}

static double evaluate(Arguments *args)
{
    const char *fault;
    Network *network;
    int n_inputs, n_outputs; /* MAX_SLOTS limits both. */
    double position;

    if (args->nr < 1 || args->n - 1 != args->nr || args->at[0] >= 0)
        return refuse(args, USAGE " takes one string, and then only numbers.");
    if (!(network = tnn_find_network(args->sa[0], &fault)))
        return refuse(args, "tnn_network cannot read the tape %.700s: %s. Build the block again.",
                      args->sa[0], fault);
    n_inputs = (int)network->tape->n_inputs, n_outputs = (int)network->tape->n_outputs;
    if (args->nr - 1 != n_inputs)
        return refuse(args, USAGE " was given %d inputs, and the tape %.700s takes %d.",
                      args->nr - 1, args->sa[0], n_inputs);
    position = args->ra[n_inputs];
    if (!(position >= 0 && position < n_outputs && position == floor(position)))
        return refuse(args, USAGE " takes a whole position from 0 to %d, not %g.", n_outputs - 1,
                      position);
    return give_results(args, network, (size_t)position);
}

static double tnn_network(Arguments *args)
{
    double value;
    lock();
    value = evaluate(args);
    unlock();
    return value;
}

/* Runs when the library is unloaded, as some solvers do after each solve, or at exit. A thread
   that holds the lock at exit may never release it. */
static void release(void)
{
    if (!try_lock()) return;
    tnn_forget_networks();
    unlock();
}

/* Pyomo and POUNCE fill in little of `exports` but add_function, so nothing else is used. */
void funcadd_ASL(Exports *exports)
{
    static int loaded;
    int first;
    lock();
    first = !loaded, loaded = 1;
    tnn_doubt_networks(); /* In a long process a file's name may come to hold another tape. */
    unlock();
    if (first) {
        atexit(release);
        guard_forks();
    }
    exports->add_function("tnn_network", tnn_network, TAKES_STRINGS, ANY_NUMBER_OF_ARGUMENTS, NULL,
                          exports);
}
