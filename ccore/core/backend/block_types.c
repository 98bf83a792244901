#include "core/backend/quant_backend.h"

const tn_block_type *tn_block_type_of(int code) {
    static const tn_block_type types[TN_BLOCK_TYPE_COUNT] = {
#define TN_BLOCK_TYPE(name, code, ...) [code] = {#name, code, __VA_ARGS__},
#include "quant/block_table.h"
#undef TN_BLOCK_TYPE
    };
    return code >= 0 && code < TN_BLOCK_TYPE_COUNT && types[code].name ? &types[code] : NULL;
}
