#include <stdio.h>

int count_gpus(void);

int main(void) { return printf("%d", count_gpus()) < 0; }
