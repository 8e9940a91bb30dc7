// Keeps 64 MiB, and writes its heap profile as text and as profile.proto.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
)

var kept [][]byte

//go:noinline
func hoard() {
	kept = append(kept, make([]byte, 64<<10))
}

func main() {
	for i := 0; i < 1024; i++ {
		hoard()
	}
	runtime.GC()
	for debug, name := range []string{"go.pprof", "go.txt"} {
		file, _ := os.Create(name)
		pprof.Lookup("heap").WriteTo(file, debug)
		file.Close()
	}
}
