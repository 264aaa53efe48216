.PHONY: sweep soak bench bench-rdma

# With no package argument, go test shows what the tests print without listing thousands of subtests.
sweep:
	cd test/sweep && $(GO) test -timeout 60m -sweep.sample 0

soak:
	cd test/soak && $(GO) test -timeout 60m -soak.rounds 2000 -soak.patient

# Each benchmark repeats its own runs. BENCH picks some by name.
BENCH ?= .
bench:
	cd test/bench && $(GO) test -timeout 60m -bench '$(BENCH)' -benchtime 1x $(BENCHFLAGS)

bench-rdma:
	$(GO) test -count=1 -timeout 60m -v ./test/vm -run RDMA -guest.bench '$(BENCH)'
