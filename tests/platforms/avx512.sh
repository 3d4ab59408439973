#!/usr/bin/env bash
# Runs the native build on a CPU with AVX-512, which Bochs emulates and QEMU does not. A Linux kernel
# boots from a disc that holds only Python, NumPy and rboost. Needs Debian 12, micromamba, curl, g++,
# and the packages bochsbios, vgabios, busybox-static, cpio, isolinux, syslinux-common and xorriso.
source tests/platforms/common.sh

# Bochs 2.7 is built from Debian's source, to mend two faults. It inverts the result of GF2P8AFFINE,
# and it refuses a gather whose indices are in one of the upper sixteen registers.
if [ ! -x "$work/bochs/bochs" ]; then
  package_url=$(apt-get download --print-uris bochs | cut --delimiter "'" --fields 2)
  curl --silent --show-error --fail --output "$work/bochs.tar.xz" "${package_url%/*}/bochs_2.7+dfsg.orig.tar.xz"
  echo "29bbad1e0211eca773638b014b69d5ecca160aad7e094ecfe27eefbabddbaa20 $work/bochs.tar.xz" | sha256sum --check
  mkdir -p "$work/bochs"
  (
    cd "$work/bochs"
    tar --extract --file ../bochs.tar.xz --strip-components 1
    sed -i 's/|= parity_byte/|= !parity_byte/' cpu/gf2.cc
    sed -i 's/i->setSibIndex(.*(vvv & 0x10));/& vvv \&= 0xf;/' cpu/decoder/fetchdecode32.cc
    ./configure CXXFLAGS=-O1 --with-nogui --enable-{x86-64,avx,evex,pci,all-optimizations} --disable-docbook
    make --jobs "$(nproc)" bochs
  ) > "$work/bochs-build.log" 2>&1
fi
if [ ! -d "$work/kernel" ]; then
  package=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2 }')
  (cd "$work" && apt-get download "$package" && dpkg-deb --extract ./*.deb kernel)
fi
conda_environment "$work/python" "python=$(cat .python-version)"

root=$work/root
rm -rf "$root" "$work/disc" "$work"/{console.txt,disc.img.lock}
mkdir -p "$root"/{bin,dev,lib,proc} "$work/disc"
version=python$(cat .python-version)
cp "$work/python/bin/$version" "$(command -v busybox)" "$root/bin"
cp -r "$work/python/lib/$version" "$root/lib"
rm -r "$root/lib/$version"/{config-*,ensurepip,idlelib,site-packages/*}
site=$root/lib/$version/site-packages
"$native/pip" install --quiet --no-warn-conflicts --target "$site" narwhals numpy tqdm
find "$site" -name tests -prune -exec rm -r {} +
cp -r python/rboost tests/platforms/fingerprints.py "$site"
cp "$work"/python/lib/lib{z,ffi}.so.? "$root/lib"
find "$root/bin/$version" "$site" \( -name '*.so' -o -name "$version" \) -exec ldd {} + |
  grep -o '[[:space:]]/lib[^ ]*' | sort -u | xargs cp --parents --target-directory "$root"

cat > "$root/init" <<END
#!/bin/busybox sh
busybox mount -t proc proc /proc
busybox mount -t devtmpfs dev /dev
busybox stty -F /dev/ttyS1 115200
PYTHONHOME=/ /bin/$version -m fingerprints > /dev/ttyS1
busybox poweroff -f
END
chmod +x "$root/init"

(cd "$root" && find . | cpio --quiet --create --format newc) > "$work/disc/initrd"
cp "$work"/kernel/boot/vmlinuz-* "$work/disc/vmlinuz"
cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 "$work/disc"
# The options keep the kernel away from features that Bochs emulates wrongly or slowly.
cat > "$work/disc/isolinux.cfg" <<END
default linux
label linux
kernel vmlinuz
append initrd=initrd console=ttyS0,115200 mitigations=off cryptomgr.notests panic=-1 reboot=t clearcpuid=xsaves,xsavec,pku,aperfmperf,fsrm
END
# Bochs's BIOS fails on large reads from a CD, so the image is a hard disc of whole cylinders.
xorriso -as mkisofs -quiet -o "$work/disc.img" -b isolinux.bin -no-emul-boot -boot-load-size 4 \
  -boot-info-table -isohybrid-mbr /usr/lib/ISOLINUX/isohdpfx.bin "$work/disc"
truncate --size %$((16 * 63 * 512)) "$work/disc.img"

cat > "$work/bochsrc" <<END
cpu: model=corei7_icelake_u, ips=200000000, reset_on_triple_fault=0
memory: guest=1024, host=1024
romimage: file=/usr/share/bochs/BIOS-bochs-latest
vgaromimage: file=/usr/share/bochs/VGABIOS-lgpl-latest
display_library: nogui
ata0-master: type=disk, path=$work/disc.img
boot: disk
com1: enabled=1, mode=file, dev=$work/console.txt
com2: enabled=1, mode=file, dev=$work/fingerprints.txt
log: $work/bochs.log
panic: action=fatal
END
# Bochs ends with an error when the guest powers off.
"$work/bochs/bochs" -q -f "$work/bochsrc" < /dev/null > "$work/bochs.out" 2>&1 || true

grep 'CPU levels:.*avx512' "$work/console.txt"
compare_fingerprints "$work/fingerprints.txt"
