// The driver as one translation unit, which compiles several times faster than its parts do.
#include "context.cpp"
#include "graph.cpp"
#include "kernel.cpp"
#include "memory.cpp"
#include "operation.cpp"
#include "stream.cpp"
