# "make deb" fills build/deb with "make install", and sets the variables.
name: gpuhealthd
version: ${VERSION}
version_schema: none
arch: ${ARCH}
maintainer: ${MAINTAINER}
section: admin
priority: optional
description: |
  check that a GPU node can run its workload, and say what to fix
  gpuhealthd does in miniature what a CUDA and RDMA workload is about to do,
  and checks the result. It gates a launch from the command line, and as a
  daemon it reports to Prometheus and systemd.
# No driver package: the libraries are loaded at run time, and their absence is a finding.
depends:
  - libc6 (>= 2.34)
  - init-system-helpers (>= 1.60)
recommends:
  - libibverbs1
  - ibverbs-providers
# An unrelated package that has shipped a gpuhealthd.service.
conflicts:
  - gpuhealth
contents:
  - src: build/deb/usr
    dst: /usr
    type: tree
  - src: build/deb/etc/gpuhealthd/config.yaml
    dst: /etc/gpuhealthd/config.yaml
    type: config
scripts:
  postinstall: packaging/deb/postinst
  preremove: packaging/deb/prerm
  postremove: packaging/deb/postrm
