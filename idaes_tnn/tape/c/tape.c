/* Reads a tape from bytes that may be anything. */
#include "tape.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define VERSION 1
#define INSTRUCTION_SIZE 24

static const char NO_MEMORY[] = "there is not enough memory to hold it";
static const char TOO_LARGE[] = "it is past the size limits of a tape";

/* The next little-endian 32-bit number. The caller has checked that there is one. */
static uint32_t next_word(const unsigned char **cursor)
{
    const unsigned char *p = *cursor;
    *cursor += 4;
    return (uint32_t)p[0] | (uint32_t)p[1] << 8 | (uint32_t)p[2] << 16 | (uint32_t)p[3] << 24;
}

static double next_number(const unsigned char **cursor)
{
    uint64_t bits = next_word(cursor);
    double number;
    bits |= (uint64_t)next_word(cursor) << 32;
    memcpy(&number, &bits, sizeof number);
    return number;
}

/* The product, or 2^32 if it is more than that. No valid size is as large. */
static uint64_t product(uint32_t a, uint32_t b, uint32_t c)
{
    const uint64_t cap = (uint64_t)1 << 32, ab = (uint64_t)a * b;
    return ab >= cap || ab * c >= cap ? cap : ab * c;
}

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

static int all_below(const Slot *slots, size_t count, size_t limit)
{
    for (size_t i = 0; i < count; i++)
        if (slots[i] >= limit) return 0;
    return 1;
}

/* How far the instructions read so far have come. */
typedef struct {
    const unsigned char *cursor;
    size_t n_weights, operands_left;
    const Slot *operands;
    uint64_t multiplications;
} Reader;

/* Fills in all but op->y. Gives the fault, if there is one. */
static const char *read_instruction(Reader *reader, Tape *tape, Instruction *op)
{
    const uint32_t primitive = next_word(&reader->cursor), groups = next_word(&reader->cursor);
    const uint32_t rows = next_word(&reader->cursor), inner = next_word(&reader->cursor);
    const uint32_t columns = next_word(&reader->cursor), parameter = next_word(&reader->cursor);
    const uint64_t n_a = product(groups, rows, inner), n_y = product(groups, rows, columns);
    uint64_t n_b = 0, n_c = 0;
    int fits = 0;

    switch (primitive) {
    case AFFINE:
        fits = groups == 1 && parameter + product(1, inner, columns) <= reader->n_weights;
        n_b = n_y;
        break;
    case MATMUL:
        fits = parameter == 0;
        n_b = product(groups, inner, columns);
        break;
    case MULTIPLY_ADD:
        fits = groups == 1 && inner == 1 && columns == 1 && parameter == 0;
        n_b = n_c = n_a;
        break;
    case MAXIMUM: fits = groups == 1 && columns == 1 && parameter == 0; break;
    case FUNCTION: fits = groups == 1 && inner == 1 && columns == 1 && parameter < N_FUNCTIONS;
    }
    if (!fits || !groups || !rows || !inner || !columns) return "an instruction is malformed";
    if (n_a + n_b + n_c > reader->operands_left) return "an instruction lacks operands";
    if (n_y > MAX_SLOTS - tape->n_slots || n_a > MAX_SLOTS || n_b > MAX_SLOTS) return TOO_LARGE;
    reader->multiplications += n_y * inner;
    if (reader->multiplications > MAX_MULTIPLICATIONS) return TOO_LARGE;

    op->primitive = (Primitive)primitive;
    op->groups = groups, op->rows = rows, op->inner = inner, op->columns = columns;
    op->n_operands = (size_t)(n_a + n_b + n_c), op->n_results = (size_t)n_y;
    op->a = reader->operands, op->b = op->a + n_a, op->c = op->b + n_b;
    if (primitive == AFFINE) op->weights = tape->numbers + tape->n_constants + parameter;
    if (primitive == FUNCTION) op->function = (Function)parameter;
    if (!all_below(op->a, op->n_operands, tape->n_slots))
        return "an instruction reads a value that does not precede it";
    if (primitive == AFFINE && !all_below(op->b, op->n_results, tape->n_constants))
        return "a bias is not constant";

    reader->operands += op->n_operands, reader->operands_left -= op->n_operands;
    tape->n_slots += op->n_results;
    if (primitive == AFFINE || primitive == MATMUL)
        tape->longest_axis = larger(larger(tape->longest_axis, rows), larger(inner, columns));
    if (primitive == MATMUL) {
        const size_t entries = larger(larger((size_t)n_a, (size_t)n_b), (size_t)n_y) / groups;
        tape->largest_matrix = larger(tape->largest_matrix, entries);
    }
    return NULL;
}

static const char *read_instructions(Reader *reader, Tape *tape)
{
    size_t slot = tape->n_slots = tape->n_constants + tape->n_inputs;
    for (size_t i = 0; i < tape->n_instructions; i++) {
        const char *fault = read_instruction(reader, tape, &tape->instructions[i]);
        if (fault) return fault;
    }
    tape->outputs = reader->operands;
    if (reader->operands_left != tape->n_outputs ||
        !all_below(tape->outputs, tape->n_outputs, tape->n_slots))
        return "its outputs are malformed";

    if (!(tape->counting = malloc(tape->n_slots * sizeof(Slot)))) return NO_MEMORY;
    for (size_t i = 0; i < tape->n_slots; i++) tape->counting[i] = (Slot)i;
    for (size_t i = 0; i < tape->n_instructions; i++) {
        tape->instructions[i].y = tape->counting + slot;
        slot += tape->instructions[i].n_results;
    }
    return NULL;
}

static const char *read_into(Tape *tape, const unsigned char *bytes, size_t size)
{
    Reader reader = {0};
    uint64_t n_numbers;

    if (size < HEADER_SIZE || memcmp(bytes, "TNNTAPE\n", 8)) return "it is not a tape";
    if (size > MAX_BYTES) return TOO_LARGE;
    reader.cursor = bytes + 8;
    if (next_word(&reader.cursor) != VERSION)
        return "it was written by another release of idaes-tnn than this library's";
    reader.cursor += 16; /* The digest only tells tapes apart. */
    tape->n_inputs = next_word(&reader.cursor);
    tape->n_outputs = next_word(&reader.cursor);
    tape->n_constants = next_word(&reader.cursor);
    reader.n_weights = next_word(&reader.cursor);
    reader.operands_left = next_word(&reader.cursor);
    tape->n_instructions = next_word(&reader.cursor);

    /* From here on no count can ask for more bytes than there are. */
    n_numbers = (uint64_t)tape->n_constants + reader.n_weights;
    if (size != HEADER_SIZE + 8 * n_numbers + 4 * (uint64_t)reader.operands_left +
                    INSTRUCTION_SIZE * (uint64_t)tape->n_instructions)
        return "it is cut short, or longer than its header says";
    if (!tape->n_inputs || !tape->n_outputs) return "it has no inputs or no outputs";
    if ((uint64_t)tape->n_constants + tape->n_inputs > MAX_SLOTS || tape->n_outputs > MAX_SLOTS ||
        tape->n_instructions > MAX_INSTRUCTIONS)
        return TOO_LARGE;

    /* One more of each, because an allocation of nothing may give NULL. */
    tape->numbers = malloc(((size_t)n_numbers + 1) * sizeof(double));
    tape->operands = malloc((reader.operands_left + 1) * sizeof(Slot));
    tape->instructions = calloc(tape->n_instructions + 1, sizeof(Instruction));
    if (!tape->numbers || !tape->operands || !tape->instructions) return NO_MEMORY;
    for (size_t i = 0; i < n_numbers; i++) tape->numbers[i] = next_number(&reader.cursor);
    if (!tnn_all_finite(tape->numbers, (size_t)n_numbers)) return "a weight is not finite";
    for (size_t i = 0; i < reader.operands_left; i++) tape->operands[i] = next_word(&reader.cursor);
    reader.operands = tape->operands;
    return read_instructions(&reader, tape);
}

Tape *tnn_read_tape(const unsigned char *bytes, size_t size, const char **fault)
{
    Tape *tape = calloc(1, sizeof *tape);
    *fault = tape ? read_into(tape, bytes, size) : NO_MEMORY;
    if (*fault) {
        tnn_free_tape(tape);
        return NULL;
    }
    tape->footprint =
        size + tape->n_instructions * sizeof(Instruction) + tape->n_slots * sizeof(Slot);
    return tape;
}

void tnn_free_tape(Tape *tape)
{
    if (!tape) return;
    free(tape->numbers);
    free(tape->operands);
    free(tape->instructions);
    free(tape->counting);
    free(tape);
}

int tnn_all_finite(const double *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!isfinite(numbers[i])) return 0;
    return 1;
}
