// Parses one JSON record a line into columns: an id, a price in cents, a time, a name's hash and flags.
#define FNV_BASIS 2166136261u
#define FNV(h, c) (((h) ^ (uint)(c)) * 16777619u)
#define IS_DIGIT(c) ((c) >= '0' && (c) <= '9')

typedef enum { OK, BAD_SYNTAX, BAD_NUMBER, BAD_DATE, TOO_DEEP } Status;
typedef enum { F_ID, F_PRICE, F_TIME, F_NAME, F_PAID, F_OTHER } Field;
typedef struct { __global const char *text; int at, end; Status status; } Cursor;

__constant char field_names[F_OTHER][8] = {"id", "price", "time", "name", "paid"};

int peek(const Cursor *c) { return c->at < c->end ? c->text[c->at] : -1; }
int take(Cursor *c) { return c->at < c->end ? c->text[c->at++] : -1; }
void fail(Cursor *c, Status why) { if (c->status == OK) c->status = why; c->at = c->end; }

void skip_space(Cursor *c)
{
    for (int ch = peek(c); ch == ' ' || ch == '\t' || ch == '\n' || ch == '\r'; ch = peek(c)) c->at++;
}

bool accept(Cursor *c, int wanted)
{
    skip_space(c);
    if (peek(c) != wanted) return false;
    c->at++;
    return true;
}

void expect(Cursor *c, int wanted) { if (!accept(c, wanted)) fail(c, BAD_SYNTAX); }

uint parse_string(Cursor *c)
{
    uint hash = FNV_BASIS;
    expect(c, '"');
    for (;;) {
        int ch = take(c);
        if (ch == '"') return hash;
        if (ch == -1) { fail(c, BAD_SYNTAX); return 0; }
        if (ch == '\\') {
            switch (ch = take(c)) {
            case 'n': ch = '\n'; break;
            case 't': ch = '\t'; break;
            case 'r': ch = '\r'; break;
            case 'u':
                ch = 0;
                for (int i = 0; i < 4; i++) {
                    int digit = take(c);
                    ch = ch * 16 + (IS_DIGIT(digit) ? digit - '0' : (digit | 32) - 'a' + 10);
                }
                break;
            }
        }
        hash = FNV(hash, ch);
    }
}

Field parse_key(Cursor *c)
{
    skip_space(c);
    const int start = c->at + 1;
    parse_string(c);
    const int length = c->at - 1 - start;
    if (c->status != OK || length > 7) return F_OTHER;
    for (int f = 0; f < F_OTHER; f++) {
        int i = 0;
        while (i < length && field_names[f][i] == c->text[start + i]) i++;
        if (i == length && field_names[f][i] == 0) return (Field)f;
    }
    return F_OTHER;
}

long parse_decimal(Cursor *c, int places)
{
    const bool negative = accept(c, '-');
    long value = 0;
    int digits = 0;
    for (; IS_DIGIT(peek(c)) && digits < 15; digits++) value = value * 10 + (take(c) - '0');
    if (digits == 0) fail(c, BAD_NUMBER);
    if (peek(c) == '.')
        for (c->at++; IS_DIGIT(peek(c)); c->at++)
            if (places > 0) { value = value * 10 + (peek(c) - '0'); places--; }
    while (places-- > 0) value *= 10;
    return negative ? -value : value;
}

long parse_time(Cursor *c)
{
    int part[6];
    expect(c, '"');
    for (int i = 0; i < 6; i++) {
        part[i] = 0;
        for (int n = 0; n < 4 && IS_DIGIT(peek(c)); n++) part[i] = part[i] * 10 + take(c) - '0';
        if (take(c) != "--T::Z"[i]) { fail(c, BAD_DATE); return 0; }
    }
    expect(c, '"');
    const int year = part[0] - (part[1] <= 2), month = (part[1] + 9) % 12;
    const long days = 365L * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + part[2] - 719469;
    return ((days * 24 + part[3]) * 60 + part[4]) * 60 + part[5];
}

void skip_value(Cursor *c)
{
    int depth = 0;
    for (int ch; (ch = peek(c)) != -1;) {
        if (ch == '"') { parse_string(c); continue; }
        if (depth == 0 && (ch == ',' || ch == '}')) return;
        if (ch == '[' || ch == '{') depth++;
        else if (ch == ']' || ch == '}') depth--;
        c->at++;
        if (depth > 16) fail(c, TOO_DEEP);
    }
}

__kernel void json_orders(__global const char *text, __global const int *line_starts, int lines,
                          __global long *ids, __global long *cents, __global long *times,
                          __global uint *names, __global uchar *flags)
{
    const int line = get_global_id(0);
    if (line >= lines) return;
    Cursor c = {text, line_starts[line], line_starts[line + 1], OK};
    uchar present = 0;
    expect(&c, '{');
    do {
        const Field field = parse_key(&c);
        expect(&c, ':');
        skip_space(&c);
        if (field == F_OTHER || peek(&c) == 'n') { skip_value(&c); continue; }
        present |= 1 << field;
        switch (field) {
        case F_ID: ids[line] = parse_decimal(&c, 0); break;
        case F_PRICE: cents[line] = parse_decimal(&c, 2); break;
        case F_TIME: times[line] = parse_time(&c); break;
        case F_NAME: names[line] = parse_string(&c); break;
        default:
            if (peek(&c) != 't') present &= ~(1 << F_PAID);
            skip_value(&c);
        }
    } while (accept(&c, ','));
    expect(&c, '}');
    flags[line] = present | c.status << 5;
}
