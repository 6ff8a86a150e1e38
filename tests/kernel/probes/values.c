/* Calls each function once or twice, with arguments that the tests know. */
#include <stdbool.h>
#include <stdint.h>

#define CALLED __attribute__((noipa))

enum colour { BLACK = -1, RED = 2 };
struct point { int x, y; };
struct pair { long first, second; };
struct wide { long a, b, c; };
struct record {
    short small;
    unsigned char byte;
    unsigned low : 3;
    int middle : 5;
    uint64_t high : 40;
    struct point at;
    union { int whole; unsigned char bytes[4]; };
    struct { long inner; };
    int grid[2][3];
    char name[8];
    const char *text;
    struct record *next;
    enum colour colour;
    bool flag;
};
struct __attribute__((packed)) tight { char tag; long value; };

int total = 41;
static struct point origin = { -3, 4 };
volatile long sink;
static inline int opposite(int n) { return -n; }
CALLED int negative(int n) { return opposite(n); }

CALLED long eight(char a, short b, int c, long d, unsigned char e, unsigned f, int g, long h) {
    return a + b + c + d + e + f + g + h;
}

CALLED int inspect(struct record *r, struct tight *t, struct point *p) { return r->small + t->tag + p->x; }

CALLED struct wide by_value(struct point p, struct pair q, struct wide w, int last) {
    return (struct wide) { p.x + q.first, w.c, last };
}

CALLED int after_float(double d, int n) { return d + n; }

CALLED int factorial(int n) {
    int rest = n > 1 ? factorial(n - 1) : 1;
    sink = rest;
    return n * rest;
}

static inline __attribute__((always_inline)) void twice(int n) { sink = n; }
static void (*volatile twice_called)(int) = twice;

CALLED int steps(int n) {
    int doubled = n * 2;
    sink = doubled; /* line 58 */
    for (int i = 0; i < n; i++)
        sink = negative(i); /* line 60 */
    goto done;
done:
    return doubled + origin.x;
}

int main(void) {
    struct record last = { .small = 9 };
    struct record first = { -300, 200, 5, -7, 0xfedcba9876, { 1, -2 }, { 0x04030201 }, { 77 },
                            { { 1, 2, 3 }, { 4, 5, 6 } }, "first", "text", &last, BLACK, true };
    struct tight tight = { 't', -5 };
    /* A probe cannot bring in a page that the program has not touched. */
    sink = *(volatile const char *) first.text + *(volatile int *) &total;
    negative(22);
    eight(-1, -2, -3, -4, 250, 4000000000, -7, 1L << 40);
    inspect(&first, &tight, &origin);
    by_value((struct point) { 1, -2 }, (struct pair) { 3, 4 }, (struct wide) { 5, 6, 7 }, 8);
    after_float(1.5, 6);
    factorial(3);
    twice(sink = 1);
    twice_called(2);
    steps(2);
    return 0;
}
