# make install PREFIX=... [DESTDIR=...] [PROFILE=dev]. The installed tree can be moved as a whole:
# only the drop-in for slurmd and the services name PREFIX.
# make deb rpm wheel [ARCH=aarch64] [GLIBC=], or make dist for all of them. docs/install.md has the details.

PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
export CARGO_TARGET_DIR
PACKAGES := $(CARGO_TARGET_DIR)/packages
RELEASE := 1

native := $(shell uname -m)
ARCH := $(native)
# The oldest glibc to run on, which takes cargo-zigbuild. Empty for this machine's own.
GLIBC := $(if $(filter deb rpm wheel,$(MAKECMDGOALS))$(filter-out $(native),$(ARCH)),2.28)

ifeq ($(GLIBC),)
compile := $(CARGO) rustc
else
triple := $(ARCH)-unknown-linux-gnu
compile := cargo-zigbuild rustc --target $(triple).$(GLIBC)
# Rust's own linker knows every architecture.
LD = "$$(rustc --print target-libdir)/../bin/gcc-ld/ld.lld"
# A library must unwind with the system's libgcc_s, as its host does.
libgcc = $(abspath $(built))/libgcc-stub.so
unwinder = -- -C link-arg=$(libgcc)
endif

built := $(CARGO_TARGET_DIR)$(triple:%=/%)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
stage := $(built)/stage
root = $(DESTDIR)$(PREFIX)
version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
sources := Makefile Cargo.toml Cargo.lock $(shell find client protocol sampler -type f)
# As client/capi/build.rs gives it to the linker.
soname := libgpu_sampler.so.0

proxy := lib/gpu-sampler/proxy
serve := lib/gpu-sampler/serve
shared := share/gpu-sampler

programs := $(serve)/gpu-sampler bin/gpu-sampler lib/$(soname) $(proxy)/libnvidia-ml.so.1 \
	$(proxy)/libnvidia-ml.so $(proxy)/librocm_smi64.so $(proxy)/slurm-preload.so
# Slurm passes these no arguments, so the program knows them by their names.
links := bin/gpu-sampler-health-check bin/gpu-sampler-prolog bin/gpu-sampler-epilog bin/gpu-sampler-mail
# Patterns too, which the shell expands.
data := include/gpu_sampler.h lib/libgpu_sampler.a lib/pkgconfig/gpu-sampler.pc \
	share/man/man1/gpu-sampler.1 share/man/man1/gpu-sampler-*.1 \
	share/bash-completion/completions/gpu-sampler share/zsh/site-functions/_gpu-sampler \
	share/fish/vendor_completions.d/gpu-sampler.fish

.PHONY: all install uninstall deb rpm wheel sdist dist header
all: $(stage)/complete

# A real target, so that `make && sudo make install` needs no cargo as root.
$(stage)/complete: $(sources)
	$(compile) --locked --profile $(PROFILE) -p gpu-sampler --bin gpu-sampler
	$(compile) --locked --profile $(PROFILE) -p gpu-sampler-serve --bin gpu-sampler-serve
	$(if $(libgcc),packaging/libgcc-stub.sh $(ARCH) $(libgcc))
	$(compile) --locked --profile $(PROFILE) -p gpu-sampler-capi --crate-type cdylib,staticlib $(unwinder)
	$(compile) --locked --profile $(PROFILE) -p gpu-sampler-proxy --crate-type cdylib $(unwinder)
	$(compile) --locked --profile $(PROFILE) -p gpu-sampler-proxy-rocm-smi --crate-type cdylib $(unwinder)
	$(compile) --locked --profile $(PROFILE) -p gpu-sampler-preload --crate-type cdylib $(unwinder)
	rm -rf $(stage)
	mkdir -p $(stage)/$(proxy) $(stage)/$(serve) $(stage)/bin $(stage)/include $(stage)/lib/pkgconfig
	# With --workspace, it shares its build with the tests.
	$(CARGO) build --locked --workspace --example share
	$(CARGO_TARGET_DIR)/debug/examples/share $(stage)/share
	cp $(built)/gpu-sampler $(stage)/bin/
	cp $(built)/gpu-sampler-serve $(stage)/$(serve)/gpu-sampler
	cp client/capi/include/gpu_sampler.h $(stage)/include/
	cp $(built)/libgpu_sampler_capi.so $(stage)/lib/$(soname)
	cp $(built)/libgpu_sampler_capi.a $(stage)/lib/libgpu_sampler.a
	cp $(built)/libgpu_sampler_proxy.so $(stage)/$(proxy)/libnvidia-ml.so.1
	cp $(built)/libgpu_sampler_proxy_rocm_smi.so $(stage)/$(proxy)/librocm_smi64.so
	cp $(built)/libgpu_sampler_preload.so $(stage)/$(proxy)/slurm-preload.so
	# Not a link: a preloaded library answers only to its soname, and Slurm asks for both names.
	$(LD) -shared -soname libnvidia-ml.so -z nodelete -z noexecstack --disable-new-dtags -rpath '$$ORIGIN' \
		-o $(stage)/$(proxy)/libnvidia-ml.so --no-as-needed $(stage)/$(proxy)/libnvidia-ml.so.1
	sed 's/@VERSION@/$(version)/' client/capi/gpu-sampler.pc.in >$(stage)/lib/pkgconfig/gpu-sampler.pc
	touch $@

# A rename leaves a running daemon the library that it has mapped, and no moment without the hooks.
install: all
	for file in $(programs); do \
		install -D -m 755 $(stage)/$$file "$(root)/$$file.new" && mv "$(root)/$$file.new" "$(root)/$$file" || exit; \
	done
	for file in $$(cd $(stage) && echo $(data)); do \
		install -D -m 644 $(stage)/$$file "$(root)/$$file" || exit; \
	done
	ln -sf $(soname) "$(root)/lib/libgpu_sampler.so"
	install -D -m 644 packaging/slurmd/zz-gpu-sampler.conf -t "$(root)/$(shared)"
	sed -i 's|@PREFIX@|$(PREFIX)|g' "$(root)/$(shared)/zz-gpu-sampler.conf"
	install -D -m 644 packaging/hardware-check/*.py -t "$(root)/$(shared)/hardware-check"
	chmod 755 "$(root)/$(shared)/hardware-check/check.py"
	install -D -m 644 packaging/monitoring/* -t "$(root)/$(shared)/monitoring"
	install -D -m 644 packaging/sweep/* -t "$(root)/$(shared)/sweep"
	install -D -m 755 packaging/actions/*.py -t "$(root)/$(shared)/actions"
	sed -i 's|@PREFIX@|$(PREFIX)|g' "$(root)/$(shared)"/*/*.service
	for link in $(links); do ln -sf gpu-sampler "$(root)/$$link" || exit; done

uninstall:
	if [ -d "$(root)/" ]; then cd "$(root)/" && rm -f $(programs) $(data) $(links) lib/libgpu_sampler.so; fi
	rm -rf "$(root)/$(shared)"
	rmdir "$(root)/$(proxy)" "$(root)/$(serve)" "$(root)/lib/gpu-sampler" 2>/dev/null || true

deb rpm: $(built)/package
	packaging/$@.sh $< $(version)-$(RELEASE) $(ARCH) $(PACKAGES)

wheel: all sdist
	$(compile) --locked --profile $(PROFILE) --manifest-path client/python/Cargo.toml --lib $(unwinder)
	packaging/wheel.sh $(built) $(version) $(ARCH) $(PACKAGES)

sdist:
	packaging/sdist.sh $(PACKAGES)

dist:
	packaging/dist.sh $(CARGO_TARGET_DIR)

# The tree that both packages hold.
.PHONY: $(built)/package
$(built)/package: doc = $@/usr/share/doc/gpu-sampler
$(built)/package: all
	rm -rf $@
	$(MAKE) --silent install GLIBC=$(GLIBC) PREFIX=/usr DESTDIR=$@
	sed -i 's|^prefix=.*|prefix=/usr|' $@/usr/lib/pkgconfig/gpu-sampler.pc
	install -D -m 644 -t $(doc) README.md CHANGELOG.md LICENSE-APACHE LICENSE-MIT
	install -D -m 644 -t $(doc)/docs docs/*.md docs/*.png
	packaging/licences.sh >$(doc)/LICENSE-THIRD-PARTY
	gzip -9n $@/usr/share/man/man1/* $(doc)/LICENSE-THIRD-PARTY
	chmod -R u=rwX,go=rX $@

header:
	UPDATE_HEADER=1 $(CARGO) test -p gpu-sampler-capi --test header
