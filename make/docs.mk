.PHONY: docs

# Rewrites the generated pages of docs/.
docs: build/build.ninja
	cmake --build --preset default --target shardopt-generated shard-opt
	python3 scripts/generate_docs.py build
