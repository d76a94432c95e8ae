/* The value of every slot. */
#include <math.h>
#include <string.h>

#include "workspace.h"

/* y += value[row] @ matrix. The inner loops run along y, so vectorising them reorders no sum. */
VECTORISED static void add_row_product(double *RESTRICT y, const double *value, const Slot *row,
                                       const double *RESTRICT matrix, size_t inner, size_t columns)
{
    size_t k = 0;
    for (; k + 4 <= inner; k += 4) {
        const double x0 = value[row[k]], x1 = value[row[k + 1]];
        const double x2 = value[row[k + 2]], x3 = value[row[k + 3]];
        const double *w0 = matrix + k * columns, *w1 = w0 + columns;
        const double *w2 = w1 + columns, *w3 = w2 + columns;
        for (size_t c = 0; c < columns; c++)
            y[c] += x0 * w0[c] + x1 * w1[c] + x2 * w2[c] + x3 * w3[c];
    }
    for (; k < inner; k++) {
        const double x = value[row[k]];
        for (size_t c = 0; c < columns; c++) y[c] += x * matrix[k * columns + c];
    }
}

static void affine(Workspace *work, const Instruction *op, double *y)
{
    for (size_t i = 0; i < op->n_results; i++) y[i] = work->value[op->b[i]];
    for (size_t r = 0; r < op->rows; r++)
        add_row_product(y + r * op->columns, work->value, op->a + r * op->inner, op->weights,
                        op->inner, op->columns);
}

static void matmul(Workspace *work, const Instruction *op, double *y)
{
    const size_t size = op->inner * op->columns;
    for (size_t i = 0; i < op->n_results; i++) y[i] = 0;
    for (size_t g = 0; g < op->groups; g++) {
        for (size_t i = 0; i < size; i++) work->matrix[i] = work->value[op->b[g * size + i]];
        for (size_t r = g * op->rows; r < (g + 1) * op->rows; r++)
            add_row_product(y + r * op->columns, work->value, op->a + r * op->inner, work->matrix,
                            op->inner, op->columns);
    }
}

Slot tnn_argmax(const double *value, const Slot *row, size_t length)
{
    Slot best = row[0];
    for (size_t k = 1; k < length && !isnan(value[best]); k++)
        if (!(value[row[k]] <= value[best])) best = row[k];
    return best;
}

static void execute(Workspace *work, const Instruction *op)
{
    double *value = work->value, *y = value + op->y[0];
    switch (op->primitive) {
    case AFFINE: affine(work, op, y); break;
    case MATMUL: matmul(work, op, y); break;
    case MULTIPLY_ADD:
        for (size_t r = 0; r < op->rows; r++)
            y[r] = value[op->a[r]] * value[op->b[r]] + value[op->c[r]];
        break;
    case MAXIMUM:
        for (size_t r = 0; r < op->rows; r++)
            y[r] = value[tnn_argmax(value, op->a + r * op->inner, op->inner)];
        break;
    default:
        for (size_t r = 0; r < op->rows; r++) {
            const Jet jet = tnn_function(op->function, value[op->a[r]]);
            y[r] = jet.value;
            work->slope[op->y[r]] = jet.slope;
            work->curvature[op->y[r]] = jet.curvature;
        }
    }
}

void tnn_evaluate(Workspace *work, const double *x)
{
    const Tape *tape = work->tape;
    double *inputs = work->value + tape->n_constants;
    if (work->evaluated && !memcmp(inputs, x, tape->n_inputs * sizeof(double))) return;
    memcpy(inputs, x, tape->n_inputs * sizeof(double));
    for (size_t i = 0; i < tape->n_instructions; i++) execute(work, &tape->instructions[i]);
    work->evaluated = 1;
}

void tnn_values(Workspace *work, const double *x, double *values)
{
    tnn_evaluate(work, x);
    for (size_t i = 0; i < work->tape->n_outputs; i++)
        values[i] = work->value[work->tape->outputs[i]];
}
