#include "cpu/map/chain.h"

#include <string.h>

#include "cpu/shared/prefetcher.h"

/* Preparing */

enum { NONE = -1, MOST_LINKS_OF_A_STEP = 8 + TN_MAX_ARITY };

typedef struct {
    tn_chain *chain;
    tn_dtype dtype; /* Of the registers. */
    const uint8_t *roles;
    tn_step steps[TN_MAX_STEPS];
    int last_use[TN_MAX_STEPS];
    int outer[TN_MAX_STEPS];      /* Each value's place among the blocks, */
    int home[TN_MAX_STEPS];       /* and where it can be read. */
    bool unwidened[TN_MAX_STEPS]; /* Whether that has the narrow floats that it is a cast of. */
    int held;                     /* The value in the registers. */
    int links, bytes;
    uint64_t idle; /* The scratch places that hold nothing, as a bit set. */
    bool full;
    bool splits; /* Whether the lanes have the order of the links `split`. */
} linker;

static tn_link *add_link(linker *l, tn_link_code code, int to, int from) {
    tn_link *link = &l->chain->links[l->links++];
    *link =
        (tn_link){code, .to = (uint8_t)to, .from = {(uint8_t)from, (uint8_t)from, (uint8_t)from}};
    return link;
}

static const tn_access_links *access_to(const linker *l, tn_dtype dtype) {
    const tn_link_kernels *kernels = l->chain->kernels;
    return l->splits && dtype == TN_BFLOAT16 ? &kernels->split : &kernels->access[dtype];
}

/* The links that read a value from its home. */
static const tn_access_links *reading(const linker *l, int step) {
    return access_to(l, l->unwidened[step] ? l->steps[l->steps[step].args[0]].dtype : l->dtype);
}

static int add_place(linker *l, int step, int size) {
    tn_chain *c = l->chain;
    const int place = c->outer + c->scratch, offset = l->bytes;
    l->bytes += (int)tn_round_up(size * c->kernels->turn, 64);
    l->full |= place == TN_CHAIN_PLACES - 1 || l->bytes > TN_CHAIN_SCRATCH_BYTES;
    if (l->full) return 0;
    c->places[place].step = (uint8_t)step;
    c->places[place].size = (uint8_t)size;
    c->places[place].written = l->roles[step] & TN_ROLE_LINKED;
    c->places[place].offset = (uint16_t)offset;
    return place;
}

static int take_scratch(linker *l, int step) {
    const int size = (int)tn_itemsize(l->steps[step].dtype);
    for (uint64_t left = l->idle; left; left &= left - 1) {
        const int place = __builtin_ctzll(left);
        if (l->chain->places[place].size != size) continue;
        l->idle ^= 1ull << place;
        return place;
    }
    const int place = add_place(l, step, size);
    l->chain->scratch += !l->full;
    return place;
}

/* Gives the value in the registers a home, if a step from `next` on reads it. */
static void save(linker *l, int next) {
    if (l->held == NONE || l->home[l->held] != NONE || l->last_use[l->held] < next) return;
    add_link(l, access_to(l, l->dtype)->store, l->home[l->held] = take_scratch(l, l->held), 0);
}

static bool is_uniform(const linker *l, int step) { return l->roles[step] & TN_ROLE_UNIFORM; }

static void link_operation(linker *l, int i) {
    const tn_link_kernels *kernels = l->chain->kernels;
    const tn_step *step = &l->steps[i];
    const int arity = tn_step_arity(step);
    const uint8_t *args = step->args;
    const bool swapped =
        arity == 2 && args[0] != l->held && (args[1] == l->held || is_uniform(l, args[0]));
    const int first = args[swapped], others[2] = {args[!swapped], args[2]};
    bool read_now = first != l->held;
    for (int k = 0; k + 1 < arity; k++) read_now |= others[k] == l->held;
    save(l, read_now ? i : i + 1);
    if (first != l->held)
        add_link(l, is_uniform(l, first) ? kernels->load_one : reading(l, first)->load, 0,
                 l->home[first]);
    int variant = 2 * swapped;
    for (int k = 0; k + 1 < arity; k++) variant |= is_uniform(l, others[k]) << k;
    const bool widens = arity == 2 && l->unwidened[others[0]];
    tn_link *link = add_link(l,
                             widens ? reading(l, others[0])->arithmetic[step->op][swapped]
                                    : kernels->ops[step->op][variant],
                             0, 0);
    for (int k = 0; k + 1 < arity; k++) link->from[k] = (uint8_t)l->home[others[k]];
}

/* For a value that does not stay in the registers. */
static int place_for(linker *l, int i) {
    const bool direct = (l->roles[i] & (TN_ROLE_RESULT | TN_ROLE_STREAMS)) == TN_ROLE_RESULT;
    return direct ? l->outer[i] : take_scratch(l, i);
}

/* Of the value in the registers, which keep it. */
static void link_rounding(linker *l, int i) {
    const tn_link_kernels *kernels = l->chain->kernels;
    add_link(l, access_to(l, l->steps[i].dtype)->store, l->home[i] = place_for(l, i), 0);
    if (l->roles[i] & TN_ROLE_STREAMS) add_link(l, kernels->stream_copy, l->outer[i], l->home[i]);
}

static void link_call(linker *l, int i) {
    const tn_link_kernels *kernels = l->chain->kernels;
    const tn_step *step = &l->steps[i];
    const tn_dtype from = l->steps[step->args[0]].dtype;
    l->full |= l->splits && (step->dtype == TN_BFLOAT16 || from == TN_BFLOAT16);
    save(l, i);
    l->home[i] = place_for(l, i);
    tn_link *link = add_link(l, step->kind == TN_STEP_OP ? kernels->loop : kernels->cast,
                             l->home[i], l->home[step->args[0]]);
    for (int a = 0; a < tn_step_arity(step); a++) {
        link->from[a] = (uint8_t)l->home[step->args[a]];
        link->uniform |= (uint8_t)(is_uniform(l, step->args[a]) << a);
    }
    if (step->kind == TN_STEP_OP)
        link->loop = tn_cpu_step_loop(step, from);
    else if (!(link->cast = TN_ISA_PICK(tn_casts)->direct[step->dtype][from]))
        l->full = true;
    if (l->roles[i] & TN_ROLE_STREAMS) add_link(l, kernels->stream_copy, l->outer[i], l->home[i]);
    l->held = NONE;
    l->chain->calls++;
}

static bool has_link(const linker *l, const tn_step *step) {
    const tn_dtype from = l->steps[step->args[0]].dtype;
    if (step->dtype != l->dtype) return false;
    if (step->kind != TN_STEP_OP) return access_to(l, from)->load;
    return from == l->dtype && l->chain->kernels->ops[step->op][0];
}

/* Whether a cast of an operand can be left to the links that read it. */
static bool is_widened_by_readers(const linker *l, int i) {
    const int source = l->steps[i].args[0];
    if (l->steps[i].dtype != l->dtype || l->roles[i] & TN_ROLE_RESULT ||
        l->roles[source] & (TN_ROLE_LINKED | TN_ROLE_UNIFORM) ||
        !access_to(l, l->steps[source].dtype)->arithmetic[0][0])
        return false;
    for (int k = i + 1; k <= l->last_use[i]; k++) {
        const tn_step *reader = &l->steps[k];
        const int arity = l->last_use[k] == NONE ? 0 : tn_step_arity(reader);
        if (memchr(reader->args, i, (size_t)arity) &&
            !(reader->kind == TN_STEP_OP && has_link(l, reader) &&
              (arity == 1 || (int)reader->op < TN_LINKED_ARITHMETIC)))
            return false;
    }
    return true;
}

static void link_step(linker *l, int i) {
    const tn_link_kernels *kernels = l->chain->kernels;
    const tn_step *step = &l->steps[i];
    const bool operation = step->kind == TN_STEP_OP;
    if (!operation && is_widened_by_readers(l, i)) {
        l->home[i] = l->home[step->args[0]];
        l->unwidened[i] = true;
        return;
    }
    if (!operation && step->args[0] == l->held && step->dtype != l->dtype &&
        access_to(l, step->dtype)->store) {
        link_rounding(l, i);
        return;
    }
    if (!has_link(l, step)) {
        link_call(l, i);
        return;
    }
    if (operation) {
        link_operation(l, i);
    } else {
        save(l, i);
        add_link(l, access_to(l, l->steps[step->args[0]].dtype)->load, 0, l->home[step->args[0]]);
    }
    l->held = i;
    if (l->roles[i] & TN_ROLE_STREAMS)
        add_link(l, kernels->stream, l->outer[i], 0);
    else if (l->roles[i] & TN_ROLE_RESULT)
        add_link(l, access_to(l, l->dtype)->store, l->home[i] = l->outer[i], 0);
}

/* A test that is cast back to the registers' dtype never becomes a bool, and x * x reads x once. */
static void simplify(linker *l, tn_step *step) {
    const tn_step *arg = &l->steps[step->args[0]];
    if (step->dtype != l->dtype) return;
    if (step->kind == TN_STEP_OP) {
        if (step->op == TN_OP_multiply && step->args[0] == step->args[1]) step->op = TN_OP_square;
    } else if (l->roles[step->args[0]] & TN_ROLE_LINKED && arg->kind == TN_STEP_OP &&
               arg->dtype == TN_BOOL && l->steps[arg->args[0]].dtype == l->dtype) {
        *step = *arg;
        step->dtype = l->dtype;
    }
}

static bool link_all(tn_chain *chain, const tn_step *steps, int count, const uint8_t *roles,
                     bool splits) {
    linker l;
    int lead = 0; /* Of the float64 steps over the float32 ones. */
    bool dear = false;
    for (int i = 0; i < count; i++) {
        l.steps[i] = steps[i];
        l.last_use[i] = roles[i] & TN_ROLE_RESULT ? i : NONE;
        l.home[i] = NONE;
        l.unwidened[i] = false;
        if (!(roles[i] & TN_ROLE_LINKED)) continue;
        lead += (steps[i].dtype == TN_FLOAT64) - (steps[i].dtype == TN_FLOAT32);
        dear |= steps[i].kind == TN_STEP_OP && tn_op_infos[steps[i].op].cost > 2;
    }
    l.chain = chain;
    l.dtype = lead > 0 ? TN_FLOAT64 : TN_FLOAT32;
    l.roles = roles;
    l.held = chain->streamed = NONE;
    l.links = l.bytes = chain->calls = chain->outer = chain->scratch = 0;
    l.idle = 0;
    l.full = false;
    l.splits = splits && lead <= 0;
    chain->kernels = lead > 0 ? TN_ISA_PICK(tn_float64_links) : TN_ISA_PICK(tn_float32_links);
    /* Behind a long computation the processor does not see the next loads. */
    const tn_link_code fetch = dear || tn_prefetcher.fetching == TN_FETCH_ALL
                                   ? chain->kernels->fetch_all
                                   : chain->kernels->fetch_first;

    for (int i = count - 1; i >= 0; i--) {
        if (l.last_use[i] == NONE) continue;
        if (roles[i] & TN_ROLE_LINKED) {
            simplify(&l, &l.steps[i]);
            for (int a = 0; a < tn_step_arity(&l.steps[i]); a++)
                l.last_use[l.steps[i].args[a]] = (int)tn_max(l.last_use[l.steps[i].args[a]], i);
            if (!(roles[i] & TN_ROLE_RESULT)) continue;
        }
        l.outer[i] = add_place(&l, i, is_uniform(&l, i) ? 0 : (int)tn_itemsize(steps[i].dtype));
        if (l.full) return false;
        chain->outer++;
        if (!(roles[i] & TN_ROLE_LINKED)) l.home[i] = l.outer[i];
        if (roles[i] & TN_ROLE_STREAMS) chain->streamed = l.outer[i];
        if (roles[i] & TN_ROLE_FETCHED) add_link(&l, fetch, 0, l.outer[i]);
    }

    for (int i = 0; i < count; i++) {
        if (!(roles[i] & TN_ROLE_LINKED) || l.last_use[i] == NONE) continue;
        link_step(&l, i);
        if (l.full || l.links + MOST_LINKS_OF_A_STEP > TN_CHAIN_LINKS) return false;
        for (int a = 0; a < tn_step_arity(&l.steps[i]); a++) {
            const int arg = l.steps[i].args[a];
            if (l.last_use[arg] == i && l.home[arg] >= chain->outer) l.idle |= 1ull << l.home[arg];
        }
    }
    add_link(&l, chain->kernels->end, 0, 0);
    return true;
}

/* The lanes may have any order, if all that varies is read and written in that order. */
static bool is_all_bfloat16(const tn_step *steps, int count, const uint8_t *roles) {
    for (int i = 0; i < count; i++) {
        if (!(roles[i] & TN_ROLE_LINKED)) continue;
        if (roles[i] & TN_ROLE_RESULT && steps[i].dtype != TN_BFLOAT16) return false;
        for (int a = 0; a < tn_step_arity(&steps[i]); a++) {
            const int arg = steps[i].args[a];
            if (!(roles[arg] & (TN_ROLE_LINKED | TN_ROLE_UNIFORM)) &&
                steps[arg].dtype != TN_BFLOAT16)
                return false;
        }
    }
    return true;
}

bool tn_chain_prepare(tn_chain *chain, const tn_step *steps, int count, const uint8_t *roles) {
    return (is_all_bfloat16(steps, count, roles) && link_all(chain, steps, count, roles, true)) ||
           link_all(chain, steps, count, roles, false);
}

/* Running */

/* Less than a turn, by way of the scratch memory. */
static TN_NOINLINE void run_part(const tn_chain *c, tn_place *places, int64_t n, char *scratch) {
    char *own[TN_CHAIN_PLACES];
    for (int k = 0; k < c->outer; k++) {
        own[k] = places[k].data;
        const int64_t size = places[k].step;
        if (!size) continue;
        places[k].data = scratch + c->places[k].offset;
        if (c->places[k].written) continue;
        memcpy(places[k].data, own[k], (size_t)(n * size));
        memset(places[k].data + n * size, 0, (size_t)((c->kernels->turn - n) * size));
    }
    c->kernels->run(c->links, places, n);
    for (int k = 0; k < c->outer; k++) {
        if (c->places[k].written) memcpy(own[k], places[k].data, (size_t)(n * places[k].step));
        places[k].data = own[k];
    }
}

void tn_chain_run(const tn_chain *c, const tn_block *const *values, int64_t rows, int64_t cols,
                  char *scratch) {
    tn_place places[TN_CHAIN_PLACES];
    bool flat = true;
    for (int k = 0; k < c->outer; k++) {
        places[k].step = c->places[k].size;
        flat &= values[c->places[k].step]->row_stride == cols * places[k].step;
    }
    for (int k = c->outer; k < c->outer + c->scratch; k++)
        places[k] = (tn_place){scratch + c->places[k].offset, 0};
    if (flat) cols *= rows, rows = 1;

    for (int64_t row = 0; row < rows; row++)
        for (int64_t col = 0, n; col < cols; col += n) {
            for (int k = 0; k < c->outer; k++) {
                const tn_block *block = values[c->places[k].step];
                places[k].data = block->data + row * block->row_stride + col * places[k].step;
            }
            n = cols - col;
            if (!col && c->streamed != NONE) { /* Up to the start of a cache line. */
                const tn_place to = places[c->streamed];
                const int64_t head = (int64_t)(-(uintptr_t)to.data % 64) / to.step;
                if (head) n = tn_min(n, head);
            }
            const int64_t turn = c->kernels->turn;
            if (n >= turn) {
                c->kernels->run(c->links, places, n &= -turn);
            } else if (c->repeats && cols >= turn) {
                for (int k = 0; k < c->outer; k++) places[k].data -= (turn - n) * places[k].step;
                c->kernels->run(c->links, places, turn);
            } else {
                run_part(c, places, n, scratch);
            }
        }
}
