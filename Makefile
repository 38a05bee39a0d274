# make install PREFIX=... [DESTDIR=...] [PROFILE=dev]. The installed tree can be moved as a whole:
# only the drop-in for slurmd names PREFIX.

PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
export CARGO_TARGET_DIR

built := $(CARGO_TARGET_DIR)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
stage := $(built)/stage
root = $(DESTDIR)$(PREFIX)
version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
sources := Makefile Cargo.toml Cargo.lock $(shell find client protocol sampler -type f)
# As client/capi/build.rs gives it to the linker.
soname := libgpu_sampler.so.0

proxy := lib/gpu-sampler/proxy
shared := share/gpu-sampler
hardware := $(wildcard tests/hardware/*.py)
health := $(wildcard packaging/health-check.sh)

programs := bin/gpu-sampler lib/$(soname) $(proxy)/libnvidia-ml.so.1 $(proxy)/libnvidia-ml.so
# Patterns too, which the shell expands.
data := include/gpu_sampler.h lib/libgpu_sampler.a lib/pkgconfig/gpu-sampler.pc \
	share/man/man1/gpu-sampler.1 share/man/man1/gpu-sampler-*.1 \
	share/bash-completion/completions/gpu-sampler share/zsh/site-functions/_gpu-sampler \
	share/fish/vendor_completions.d/gpu-sampler.fish

.PHONY: all install uninstall header
all: $(stage)/complete

# A real target, so that `make && sudo make install` needs no cargo as root.
$(stage)/complete: $(sources)
	$(CARGO) build --locked --profile $(PROFILE) -p gpu-sampler
	$(CARGO) rustc --locked --profile $(PROFILE) -p gpu-sampler-capi --crate-type cdylib,staticlib
	$(CARGO) rustc --locked --profile $(PROFILE) -p gpu-sampler-proxy --crate-type cdylib
	rm -rf $(stage)
	mkdir -p $(stage)/$(proxy) $(stage)/bin $(stage)/include $(stage)/lib/pkgconfig
	$(CARGO) run --locked -p gpu-sampler --example share -- $(stage)/share
	cp $(built)/gpu-sampler $(stage)/bin/
	cp client/capi/include/gpu_sampler.h $(stage)/include/
	cp $(built)/libgpu_sampler_capi.so $(stage)/lib/$(soname)
	cp $(built)/libgpu_sampler_capi.a $(stage)/lib/libgpu_sampler.a
	cp $(built)/libgpu_sampler_proxy.so $(stage)/$(proxy)/libnvidia-ml.so.1
	# Not a link: a preloaded library answers only to its soname, and Slurm asks for both names.
	$(CC) -shared -nostdlib -o $(stage)/$(proxy)/libnvidia-ml.so -Wl,-soname,libnvidia-ml.so,-z,nodelete,-z,noexecstack \
		-Wl,--disable-new-dtags,-rpath,'$$ORIGIN',--no-as-needed $(stage)/$(proxy)/libnvidia-ml.so.1
	sed 's/@VERSION@/$(version)/' client/capi/gpu-sampler.pc.in >$(stage)/lib/pkgconfig/gpu-sampler.pc
	touch $@

# install(1) unlinks first, so a running daemon keeps the library that it has mapped.
install: all
	for file in $(programs); do install -D -m 755 $(stage)/$$file "$(root)/$$file" || exit; done
	for file in $$(cd $(stage) && echo $(data)); do \
		install -D -m 644 $(stage)/$$file "$(root)/$$file" || exit; \
	done
	ln -sf $(soname) "$(root)/lib/libgpu_sampler.so"
	install -D -m 644 packaging/slurmd/zz-gpu-sampler.conf -t "$(root)/$(shared)"
	sed -i 's|@PREFIX@|$(PREFIX)|g' "$(root)/$(shared)/zz-gpu-sampler.conf"
ifneq ($(hardware),)
	install -D -m 644 $(hardware) -t "$(root)/$(shared)/hardware-check"
	chmod 755 "$(root)/$(shared)/hardware-check/check.py"
endif
ifneq ($(health),)
	install -m 755 $(health) "$(root)/bin/gpu-sampler-health-check"
endif

uninstall:
	if [ -d "$(root)/" ]; then cd "$(root)/" && rm -f $(programs) $(data) lib/libgpu_sampler.so; fi
	rm -rf "$(root)/$(shared)" "$(root)/bin/gpu-sampler-health-check"
	rmdir "$(root)/$(proxy)" "$(root)/lib/gpu-sampler" 2>/dev/null || true

header:
	UPDATE_HEADER=1 $(CARGO) test -p gpu-sampler-capi --test header
