// Tokens, and the outline of a module: its variables and where its functions are.
#include "driver.h"
#include "ptx.h"

#include <bit>
#include <cstring>

namespace ptx {
namespace {

bool in_word(char c) { return isalnum(c) || c == '_' || c == '%' || c == '$' || c == '.'; }

// An opcode is one token with its modifiers, and each directive is one. The last token is empty.
std::vector<Token> tokenize(const char *at) {
    std::vector<Token> tokens;
    for (int line = 1; *at;) {
        const char *start = at;
        if (isspace(*at)) {
            line += *at++ == '\n';
            continue;
        }
        if (!strncmp(at, "//", 2) || !strncmp(at, ".loc\t", 5) || !strncmp(at, ".file", 5)) {
            at += strcspn(at, "\n");
            continue;
        }
        if (*at == '"') {
            at += 1 + strcspn(at + 1, "\"");
            at += *at != 0;
        } else if (in_word(*at) || (*at == '-' && isdigit(at[1]))) {
            for (at++; in_word(*at) || !strncmp(at, "::", 2); at += *at == ':' ? 2 : 1)
                if (*start == '.' && *at == '.') break;
        } else {
            at++;
        }
        tokens.push_back({{start, at}, line});
    }
    tokens.push_back({"", 0});
    return tokens;
}

std::vector<Declaration> parse_parameters(Cursor &cursor) {
    std::vector<Declaration> list;
    if (cursor.accept("("))
        while (!cursor.accept(")")) {
            cursor.expect(".param");
            list.push_back(parse_declaration(cursor));
            cursor.accept(",");
        }
    return list;
}

void parse_function(Module &module, Cursor &cursor) {
    Function function;
    function.results = parse_parameters(cursor);
    const std::string name = cursor.next();
    function.parameters = parse_parameters(cursor);
    while (cursor.peek() != "{") {
        const std::string &word = cursor.next();
        if (word == ";") return;
        if (word == ".pragma") cursor.next(), cursor.expect(";");
        if (word != ".maxntid" && word != ".reqntid") continue;
        function.most_threads = 1;
        do function.most_threads *= parse_number(cursor.next());
        while (cursor.accept(","));
        function.most_threads = std::min(function.most_threads, 1024u);
    }
    function.body = cursor.at - module.tokens.data();
    int depth = 0;
    do {
        const std::string &word = cursor.next();
        depth += (word == "{") - (word == "}");
    } while (depth);
    function.end = cursor.at - module.tokens.data();
    module.functions[name] = function;
}

u64 parse_initial_value(const Module &module, Cursor &cursor) {
    if (is_number(cursor.peek())) return parse_number(cursor.next());
    const bool generic = cursor.accept("generic") && cursor.accept("(");
    const auto variable = module.globals.find(cursor.next());
    if (variable == module.globals.end()) cursor.reject("the double lacks this initialiser");
    if (generic) cursor.expect(")");
    return variable->second.address + (cursor.accept("+") ? parse_number(cursor.next()) : 0);
}

void parse_global(Module &module, Cursor &cursor, CUcontext context) {
    const Declaration declared = parse_declaration(cursor);
    const u64 address = gpu::allocate(context, std::max<size_t>(declared.size, 1));
    std::byte *host = gpu::allocation_at(address)->host;
    memset(host, 0, declared.size);
    if (cursor.accept("="))
        for (size_t filled = 0; cursor.peek() != ";";) {
            if (cursor.accept("{") || cursor.accept("}") || cursor.accept(",")) continue;
            const u64 value = parse_initial_value(module, cursor);
            if (filled >= declared.size) cursor.reject("too many initial values");
            memcpy(host + filled, &value, declared.element);
            filled += declared.element;
        }
    module.globals[declared.name] = {address, declared.size};
}

} // namespace

const std::string &Cursor::next() {
    if (peek().empty()) reject("the text ends early");
    return at++->text;
}

bool Cursor::accept(std::string_view text) { return peek() == text && ++at; }

void Cursor::expect(std::string_view text) {
    if (!accept(text)) reject("expected " + std::string(text) + " before " + peek());
}

void Cursor::reject(const std::string &why) const {
    gpu::fail(CUDA_ERROR_INVALID_PTX, "line %d of the PTX: %s", at->line, why.c_str());
}

bool is_number(const std::string &text) { return isdigit(text[text[0] == '-']); }

u64 parse_number(const std::string &text) {
    const bool float_bits = text.size() > 2 && text[0] == '0' && strchr("fFdD", text[1]);
    return float_bits ? strtoull(&text[2], nullptr, 16) : strtoull(text.c_str(), nullptr, 0);
}

Declaration parse_declaration(Cursor &cursor) {
    Declaration declared;
    size_t count = 1;
    while (cursor.peek()[0] == '.') {
        const std::string &word = cursor.next();
        if (word == ".align")
            declared.alignment = parse_number(cursor.next());
        else if (word == ".v2" || word == ".v4")
            count = word[2] - '0';
        else if (isdigit(word[2]))
            declared.element = atoi(&word[2]) / 8;
    }
    declared.name = cursor.next();
    while (cursor.accept("[")) {
        count *= cursor.peek() == "]" ? 0 : parse_number(cursor.next());
        cursor.expect("]");
    }
    declared.size = count * declared.element;
    declared.alignment = std::max(declared.alignment, declared.element);
    return declared;
}

Module parse(const char *text, CUcontext context) {
    Module module;
    module.tokens = tokenize(text);
    for (Cursor cursor{module.tokens.data()}; !cursor.peek().empty();) {
        const std::string &word = cursor.next();
        if (word == ".target") {
            module.target = atoi(cursor.next().c_str() + strlen("sm_"));
        } else if (word == ".entry" || word == ".func") {
            parse_function(module, cursor);
        } else if (word == ".global" || word == ".const") {
            parse_global(module, cursor, context);
        } else if (word == ".shared") {
            const Declaration declared = parse_declaration(cursor);
            module.shared[declared.name] = declared;
        }
    }
    return module;
}

} // namespace ptx
