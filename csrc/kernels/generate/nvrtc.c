// Compiles the kernels on stdin to PTX on stdout, for the oldest GPU that we support.
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>

int main(void)
{
	static char source[1 << 16];
	const char *options[] = {"--gpu-architecture=compute_70"};
	nvrtcProgram program;
	size_t size;

	if (fread(source, 1, sizeof source - 1, stdin) == 0 || !feof(stdin) ||
	    nvrtcCreateProgram(&program, source, "kernels.c", 0, NULL, NULL) != NVRTC_SUCCESS) {
		fputs("cannot read the kernels' source\n", stderr);
		return 1;
	}
	int compiled = nvrtcCompileProgram(program, 1, options) == NVRTC_SUCCESS;
	if ((compiled ? nvrtcGetPTXSize : nvrtcGetProgramLogSize)(program, &size) != NVRTC_SUCCESS)
		return 1;
	char *output = malloc(size);
	if (!output || (compiled ? nvrtcGetPTX : nvrtcGetProgramLog)(program, output) != NVRTC_SUCCESS)
		return 1;
	fputs(output, compiled ? stdout : stderr);
	free(output);
	return !compiled;
}
