# The sanitizer builds, each in a folder of its own below build/, and the reshard benchmark.

SHARED ?= ../shared
.PHONY: sanitizer-tools test-asan test-tsan bench-reshard
bench: bench-reshard

sanitizer-tools:
	@scripts/setup.sh libclang-rt-22-dev

test-asan: sanitizer-tools
	cmake --preset asan
	cmake --build --preset asan
	cmake --build --preset asan --target check

test-tsan: sanitizer-tools
	cmake --preset tsan
	cmake --build --preset tsan --target check-run

# The random programs against stock MLIR's lowering to loops; `make test` runs the first 40.
.PHONY: test-stock
test-stock: build
	SHARDOPT_PROGRAMS=2000 build/test/unit/LoweringTests --gtest_filter='*StockLoops*'

bench-reshard: export PATH := $(CURDIR)/build/bin:$(PATH)
bench-reshard: build
	python3 bench/reshard.py --mesh 2x3 --shape 576x576
	python3 bench/reshard.py --mesh 3x4x2 --shape 576x576
	[ ! -d $(SHARED)/jax ] || python3 bench/reshard.py $(SHARED)/jax/reshard.jsonl

# The tables of docs/collectives.md: random programs, then models if SHARED is there.
MUTANTS := build/test/unit/LoweringTests --gtest_filter='Mutants.*' --gtest_brief=1
.PHONY: bench-mutants
bench: bench-mutants

bench-mutants: build
	SHARDOPT_FIRST_SEED=1000000 SHARDOPT_MUTANTS=1000 $(MUTANTS)
	[ ! -d $(SHARED)/torch ] || for case in llama:$(SHARED)/cases/llama_3d \
	    bert:test/lower/Inputs/bert-sequence gpt2:$(SHARED)/cases/gpt2_tp; do \
	  echo "$$case" && build/bin/shard-opt $(SHARED)/torch/$${case%%:*}_tiny.mlir \
	    --plan=$${case#*:}.yaml -o build/model.mlir && \
	  SHARDOPT_MODEL=build/model.mlir SHARDOPT_MUTANTS=20 $(MUTANTS) || exit 1; \
	done
