// Go leaves by a system call of its own, and runs no exit handler.
package main

// #include <stdlib.h>
import "C"

func main() { println(C.malloc(1024) != nil) }
