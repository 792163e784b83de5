# The earlier Berth that the specs upgrade from. It is built with this Makefile's flags, so that its dependencies are in the build cache.

PREVIOUS_COMMIT := 384432e97f1437dba648fa6a9d3cf53bb025e01a
PREVIOUS := $(TOOLS)/berth-$(PREVIOUS_COMMIT)

bin/e2e: previous

# The specs find it through the link bin/previous.
.PHONY: previous
previous:
	@mkdir -p bin && rm -f bin/previous
	@if git cat-file -e '$(PREVIOUS_COMMIT)^{commit}' 2>/dev/null; then \
		$(MAKE) --no-print-directory --silent $(PREVIOUS)/bin/berth && ln -s $(PREVIOUS) bin/previous; \
	else \
		echo "The upgrade specs will NOT run: this clone lacks commit $(PREVIOUS_COMMIT). In a shallow one, run git fetch --unshallow"; \
	fi

$(PREVIOUS)/bin/berth:
	@echo "building Berth of commit $(PREVIOUS_COMMIT)"
	rm -rf $(PREVIOUS) && mkdir -p $(PREVIOUS)
	git archive $(PREVIOUS_COMMIT) | tar -x -C $(PREVIOUS) --exclude=test
	go -C $(PREVIOUS) build -buildvcs=false -ldflags '-s -w' -o bin/berth .
