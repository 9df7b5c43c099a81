// Linked into the MinGW module by test-wine.sh, so that it uses the Universal C Runtime where that
// matters, as Python and the released module do. MinGW's own functions lose the digits of huge
// angles and of arccosh near 1, and its getenv does not see what Python has set.
#include <libloaderapi.h>

#define FORWARD(Result, name, Argument)                                                   \
  Result name(Argument argument) {                                                        \
    static Result (*target)(Argument);                                                    \
    if (!target) target = (void*)GetProcAddress(GetModuleHandleA("ucrtbase.dll"), #name); \
    return target(argument);                                                              \
  }
#define FORWARD_MATHS(name) FORWARD(double, name, double) FORWARD(float, name##f, float)

FORWARD_MATHS(sin)
FORWARD_MATHS(cos)
FORWARD_MATHS(tan)
FORWARD_MATHS(acosh)
FORWARD(char*, getenv, const char*)
