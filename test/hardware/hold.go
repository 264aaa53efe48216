package main

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stddef.h>

#define CALL(name, prototype, ...) \
	do { \
		int(*function) prototype = (int(*) prototype)dlsym(library, *call = #name); \
		int error = function ? function(__VA_ARGS__) : -1; \
		if (error) \
			return error; \
	} while (0)

// Takes memory on the first visible GPU, by a binding that shares nothing with the one under test.
static int take(size_t bytes, const char **call)
{
	void *library = dlopen(*call = "libcuda.so.1", RTLD_LAZY), *context;
	unsigned long long address;
	int device;

	if (!library)
		return -1;
	CALL(cuInit, (unsigned), 0);
	CALL(cuDeviceGet, (int *, int), &device, 0);
	CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, device);
	CALL(cuCtxSetCurrent, (void *), context);
	CALL(cuMemAlloc_v2, (unsigned long long *, size_t), &address, bytes);
	return 0;
}
*/
import "C"

import (
	"fmt"
	"io"
	"os"
)

const (
	holdCommand = "hold-vram"
	holding     = "holding"
	heldBytes   = 1 << 30
)

// hold is the process that keeps GPU memory until its standard input closes.
func hold() int {
	var call *C.char
	if code := C.take(heldBytes, &call); code != 0 {
		fmt.Printf("%s gave %d\n", C.GoString(call), code)
		return 1
	}
	fmt.Println("\n" + holding)
	_, _ = io.Copy(io.Discard, os.Stdin)
	return 0
}
