/* Reverse mode: vector-Jacobian products, and their derivatives along the tangents.

   Below, a' is what the lanes carry for a. In a pass of second order that is t(s(a)), where s is
   the one lane of adjoints and t gives the tangents: at the inputs, columns of the Hessian. */
#include "lanes.h"

/* a' += y' @ b.T, where `factors` holds b. */
static void left_term(Workspace *work, const Instruction *op, Lanes *lanes, const Slot *a,
                      const Slot *y, const double *factors)
{
    for (size_t r = 0; r < op->rows; r++)
        tnn_combine(work, lanes, (Axis){a + r * op->inner, op->inner, 1, op->columns}, work->varies,
                    lanes, (Axis){y + r * op->columns, op->columns, 1, 1}, factors);
}

/* Also b' += a.T @ y', and to second order a' += s(y) @ t(b).T and b' += t(a).T @ s(y). */
static void matmul(Workspace *work, const Instruction *op, Lanes *lanes, const SecondOrder *second)
{
    const size_t rows = op->rows, inner = op->inner, columns = op->columns;
    for (size_t g = 0; g < op->groups; g++) {
        const Slot *a = op->a + g * rows * inner, *b = op->b + g * inner * columns;
        const Slot *y = op->y + g * rows * columns;
        tnn_pack(work, b, inner * columns, NULL, 0);
        left_term(work, op, lanes, a, y, work->matrix);
        tnn_pack(work, a, rows * inner, NULL, 0);
        for (size_t c = 0; c < columns; c++)
            tnn_combine(work, lanes, (Axis){b + c, inner, columns, 1}, work->varies, lanes,
                        (Axis){y + c, rows, columns, inner}, work->matrix);
        if (!second || !tnn_pack(work, y, rows * columns, second->other, second->lane)) continue;
        for (size_t k = 0; k < inner; k++) {
            const Axis of_a = {a + k, rows, inner, columns};
            const Axis of_b = {b + k * columns, columns, 1, 1};
            tnn_combine(work, lanes, of_a, work->varies, second->tangents, of_b, work->matrix);
            tnn_combine(work, lanes, of_b, work->varies, second->tangents, of_a, work->matrix);
        }
    }
}

static inline double adjoint_of(const SecondOrder *second, Slot y)
{
    return second ? entry_of(second->other, y, second->lane) : 0;
}

/* a' += b y', and to second order also s(y) t(b); likewise b'; and c' += y'. */
VECTORISED static void reverse_multiply_add(const Workspace *work, const Instruction *op,
                                            Lanes *lanes, const SecondOrder *second)
{
    for (size_t r = 0; r < op->rows; r++) {
        const Slot a = op->a[r], b = op->b[r], c = op->c[r], y = op->y[r];
        if (work->varies[a]) add_scaled(lanes, a, work->value[b], lanes, y);
        if (work->varies[b]) add_scaled(lanes, b, work->value[a], lanes, y);
        if (work->varies[c]) add_scaled(lanes, c, 1, lanes, y);
        if (work->varies[a] && work->varies[b] && adjoint_of(second, y) != 0) {
            add_scaled(lanes, a, adjoint_of(second, y), second->tangents, b);
            add_scaled(lanes, b, adjoint_of(second, y), second->tangents, a);
        }
    }
}

/* a' += f' y', and to second order also f'' s(y) t(a). */
VECTORISED static void reverse_function(const Workspace *work, const Instruction *op,
                                        Lanes *lanes, const SecondOrder *second)
{
    for (size_t r = 0; r < op->rows; r++) {
        const Slot a = op->a[r], y = op->y[r];
        const double adjoint = adjoint_of(second, y);
        add_scaled(lanes, a, work->slope[y], lanes, y);
        if (adjoint != 0) add_scaled(lanes, a, work->curvature[y] * adjoint, second->tangents, a);
    }
}

void tnn_reverse(Workspace *work, Lanes *lanes, const SecondOrder *second)
{
    for (size_t i = work->tape->n_instructions; i-- > 0;) {
        const Instruction *op = &work->tape->instructions[i];
        if (!work->varies[op->y[0]]) continue; /* An instruction's results vary together. */
        switch (op->primitive) {
        case AFFINE: left_term(work, op, lanes, op->a, op->y, op->weights); break;
        case MATMUL: matmul(work, op, lanes, second); break;
        case MULTIPLY_ADD: reverse_multiply_add(work, op, lanes, second); break;
        case MAXIMUM:
            for (size_t r = 0; r < op->rows; r++)
                add_scaled(lanes, tnn_argmax(work->value, op->a + r * op->inner, op->inner), 1,
                           lanes, op->y[r]);
            break;
        default: reverse_function(work, op, lanes, second);
        }
    }
}
