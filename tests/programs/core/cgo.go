// Go reads its variables from the stack and not from environ, and leaves by a system call of its own.
package main

// #include <stdlib.h>
import "C"
import (
	"os"
	"os/exec"
)

func main() {
	C.malloc(1024)
	output, _ := exec.Command("ls", "-d", "/").CombinedOutput()
	os.Stdout.Write(output)
}
