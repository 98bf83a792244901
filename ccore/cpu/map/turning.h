/* Tiles that transpose an input are narrow, which slows every step that runs on them, and a
 * reduction's tiles cannot transpose at all. So such an input is first copied into the order of the
 * others, if that takes little memory. Only shapes and strides decide. */
#ifndef TN_CPU_TURNING_H
#define TN_CPU_TURNING_H

#include "core/program.h"

typedef struct {
    tn_program program; /* It reads the copies. */
    int count;
    tn_tensor *copies[TN_MAX_OPERANDS];
} tn_turned_program;

/* Among the program's axes. */
int tn_fastest_axis(const tn_program *program, const tn_tensor *t);

/* Uninitialised and like `t`, with its axes in the order of `lead`. */
tn_status tn_new_in_order(tn_tensor **out, const tn_tensor *t, const tn_tensor *lead);

/* Copies to a tensor of the same shape and dtype. */
tn_status tn_turn_into(tn_tensor *copy, const tn_tensor *t);

/* Whether a copy is faster in two steps: where one side has pixels of a few channels, and the other
 * runs across its rows. `order` is then that of the planes in between. */
bool tn_goes_by_planes(int *order, const tn_tensor *to, const tn_tensor *from);

/* The inputs that are worth copying into the order of `lead`, as a bit set. */
unsigned tn_inputs_to_turn(const tn_program *program, const tn_tensor *lead);

/* The caller calls tn_turned_end, also on failure. */
tn_status tn_turned_begin(tn_turned_program *turned, const tn_program *program, unsigned inputs,
                          const tn_tensor *lead);
void tn_turned_end(tn_turned_program *turned);

#endif
