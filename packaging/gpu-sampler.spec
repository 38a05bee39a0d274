# Packs the tree that `make rpm` has built.

# The proxies have the vendors' sonames, but neither satisfy nor create a need for their libraries.
%global __provides_exclude ^libnvidia-ml|^librocm_smi64
# Only the hardware check and the actions need Python, and pkg-config is for those who have it.
%global __requires_exclude ^libnvidia-ml|python|/usr/bin/env|pkg-config
# The files go in as they are, in a format that RHEL 8 reads, whichever system builds it.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
%global _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm

Name: gpu-sampler
Version: %{our_version}
Release: %{our_release}
Summary: %(sed 1q '%{_sourcedir}/description')
License: MIT OR Apache-2.0
Suggests: python3

%description
%(sed 1d '%{_sourcedir}/description')

%install
mkdir -p %{buildroot}
cp -a '%{tree}/usr' %{buildroot}
cd %{buildroot}/usr
# The proxy stays in lib, so that the drop-in and the manual are the same everywhere.
mkdir -p lib64 share/licenses/gpu-sampler
mv lib/libgpu_sampler.* lib/pkgconfig lib64
sed -i '/^libdir=/s/$/64/' lib64/pkgconfig/gpu-sampler.pc
mv share/doc/gpu-sampler/LICENSE-* share/licenses/gpu-sampler

%post -p /sbin/ldconfig

%preun
[ "$1" = 0 ] || exit 0
%(cat '%{_sourcedir}/before-removal.sh')

%postun -p /sbin/ldconfig

%files
/usr/bin/*
/usr/include/*
/usr/lib/gpu-sampler
/usr/lib64/libgpu_sampler.*
/usr/lib64/pkgconfig/*
/usr/share/gpu-sampler
/usr/share/man/man1/*
# With their folders, since the shells need not be installed.
/usr/share/bash-completion
/usr/share/fish
/usr/share/zsh
%doc /usr/share/doc/gpu-sampler
%license /usr/share/licenses/gpu-sampler
