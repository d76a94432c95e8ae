/* Forward mode: Jacobian-vector products, and their derivatives along one more direction.

   Below, d is the derivative that the lanes carry. In a pass of second order they carry t(s(.)),
   where t gives the tangents and s is the one lane of other tangents. */
#include "lanes.h"

/* dy += da @ b, where `factors` holds b. */
static void left_term(Workspace *work, const Instruction *op, Lanes *to, const Slot *y,
                      const Lanes *from, const Slot *a, const double *factors)
{
    for (size_t r = 0; r < op->rows; r++)
        tnn_combine(work, to, (Axis){y + r * op->columns, op->columns, 1, 1}, NULL, from,
                    (Axis){a + r * op->inner, op->inner, 1, op->columns}, factors);
}

/* dy += da @ b + a @ db. The a and b in it are the values if `other` is NULL, or else its lane. */
static void matmul(Workspace *work, const Instruction *op, Lanes *to, const Lanes *from,
                   const Lanes *other, size_t lane)
{
    const size_t rows = op->rows, inner = op->inner, columns = op->columns;
    for (size_t g = 0; g < op->groups; g++) {
        const Slot *a = op->a + g * rows * inner, *b = op->b + g * inner * columns;
        const Slot *y = op->y + g * rows * columns;
        if (tnn_pack(work, b, inner * columns, other, lane))
            left_term(work, op, to, y, from, a, work->matrix);
        if (tnn_pack(work, a, rows * inner, other, lane))
            for (size_t c = 0; c < columns; c++)
                tnn_combine(work, to, (Axis){y + c, rows, columns, inner}, NULL, from,
                            (Axis){b + c, inner, columns, 1}, work->matrix);
    }
}

/* dy = b da + a db + dc, and to second order also s(b) t(a) + s(a) t(b). */
VECTORISED static void forward_multiply_add(const Workspace *work, const Instruction *op,
                                            Lanes *lanes, const SecondOrder *second)
{
    for (size_t r = 0; r < op->rows; r++) {
        const Slot a = op->a[r], b = op->b[r], y = op->y[r];
        add_scaled(lanes, y, work->value[b], lanes, a);
        add_scaled(lanes, y, work->value[a], lanes, b);
        add_scaled(lanes, y, 1, lanes, op->c[r]);
        if (second && second->other->live[b])
            add_scaled(lanes, y, row_of(second->other, b)[second->lane], second->tangents, a);
        if (second && second->other->live[a])
            add_scaled(lanes, y, row_of(second->other, a)[second->lane], second->tangents, b);
    }
}

/* dy = f' da, and to second order also f'' s(a) t(a). */
VECTORISED static void forward_function(const Workspace *work, const Instruction *op,
                                        Lanes *lanes, const SecondOrder *second)
{
    for (size_t r = 0; r < op->rows; r++) {
        const Slot a = op->a[r], y = op->y[r];
        add_scaled(lanes, y, work->slope[y], lanes, a);
        if (second && second->other->live[a])
            add_scaled(lanes, y, work->curvature[y] * row_of(second->other, a)[second->lane],
                       second->tangents, a);
    }
}

void tnn_forward(Workspace *work, Lanes *lanes, const SecondOrder *second)
{
    for (size_t i = 0; i < work->tape->n_instructions; i++) {
        const Instruction *op = &work->tape->instructions[i];
        switch (op->primitive) {
        case AFFINE: left_term(work, op, lanes, op->y, lanes, op->a, op->weights); break;
        case MATMUL:
            matmul(work, op, lanes, lanes, NULL, 0);
            if (second) matmul(work, op, lanes, second->tangents, second->other, second->lane);
            break;
        case MULTIPLY_ADD: forward_multiply_add(work, op, lanes, second); break;
        case MAXIMUM:
            for (size_t r = 0; r < op->rows; r++)
                add_scaled(lanes, op->y[r], 1, lanes,
                           tnn_argmax(work->value, op->a + r * op->inner, op->inner));
            break;
        default: forward_function(work, op, lanes, second);
        }
    }
}
