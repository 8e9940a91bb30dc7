/* The only pointers are in the frame of a main that has returned, right where the frames of exit come to lie. */
#include <stdlib.h>

int main(void) {
    void *volatile blocks[24];
    for (int index = 0; index < 24; index++) blocks[index] = malloc(10 + index);
}
