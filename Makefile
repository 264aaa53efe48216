GO ?= go
VERSION ?= $(shell scripts/version)
C_WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Werror

.PHONY: build compiler clean

build: compiler
	$(GO) build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' -o bin/gpuhealthd ./cmd/gpuhealthd

compiler:
	@command -v $(CC) >/dev/null || scripts/need apt gcc libc6-dev

clean:
	rm -rf bin build dist

-include test/sim/gpu/build.mk test/sim/verbs/build.mk packaging/build.mk
