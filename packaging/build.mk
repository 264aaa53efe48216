PREFIX ?= /usr/local
MAINTAINER ?= gpuhealthd developers <gpuhealthd@example.org>
NFPM := github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
ARCH = $(shell $(GO) env GOARCH)
# The last commit's time stamps everything, so one commit always gives the same packages.
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || date +%s)

prefix = $(DESTDIR)$(PREFIX)
config = $(DESTDIR)/etc/gpuhealthd/config.yaml
docdir = $(prefix)/share/doc/gpuhealthd
# Copies files to a folder, with the binary's path as installed.
relocate = install -d "$(2)" && for file in $(1); do \
	sed 's|/usr/bin/gpuhealthd|$(PREFIX)/bin/gpuhealthd|' $$file | install -m 644 /dev/stdin "$(2)/$${file\#\#*/}" || exit; done

.PHONY: manuals install uninstall deb

manuals:
	$(GO) run ./packaging/manuals build/manuals
	gzip -9nf build/manuals/gpuhealthd.1
	GO=$(GO) packaging/deb/third-party-licenses >build/manuals/third-party-licenses
	gzip -9nf build/manuals/third-party-licenses

install: build manuals
	install -D bin/gpuhealthd "$(prefix)/bin/gpuhealthd"
	$(call relocate,packaging/systemd/*.service,$(prefix)/lib/systemd/system)
	$(call relocate,packaging/systemd/examples/*.conf,$(docdir)/examples)
	install -Dm 644 build/manuals/gpuhealthd.1.gz "$(prefix)/share/man/man1/gpuhealthd.1.gz"
	install -Dm 644 build/manuals/completion.bash "$(prefix)/share/bash-completion/completions/gpuhealthd"
	install -Dm 644 build/manuals/completion.zsh "$(prefix)/share/zsh/$(zsh_folder)/_gpuhealthd"
	install -Dm 644 build/manuals/completion.fish "$(prefix)/share/fish/vendor_completions.d/gpuhealthd.fish"
	install -Dm 644 packaging/prometheus/gpuhealthd.rules.yml "$(prefix)/share/gpuhealthd/gpuhealthd.rules.yml"
	install -Dm 644 -t "$(prefix)/share/gpuhealthd/docs" docs/runbook.md
	install -Dt "$(prefix)/share/gpuhealthd/slurm" packaging/slurm/gpuhealthd-*
	install -m 644 packaging/deb/copyright build/manuals/third-party-licenses.gz "$(docdir)"
	test -e "$(config)" || install -Dm 644 build/manuals/config.yaml "$(config)"

# Debian's zsh looks in a different folder under each prefix.
zsh_folder = $(if $(filter /usr,$(PREFIX)),vendor-completions,site-functions)

# A configuration file that sets anything stays.
uninstall:
	rm -f "$(prefix)/bin/gpuhealthd" "$(prefix)"/lib/systemd/system/gpuhealthd.service \
		"$(prefix)"/lib/systemd/system/gpuhealthd-ready.service "$(prefix)/share/man/man1/gpuhealthd.1.gz" \
		"$(prefix)/share/bash-completion/completions/gpuhealthd" "$(prefix)/share/zsh/$(zsh_folder)/_gpuhealthd" \
		"$(prefix)/share/fish/vendor_completions.d/gpuhealthd.fish"
	rm -rf "$(prefix)/share/gpuhealthd" "$(docdir)"
	grep -qsv -e '^#' -e '^$$' "$(config)" || rm -f "$(config)"
	test ! -d "$(dir $(config))" || rmdir --ignore-fail-on-non-empty "$(dir $(config))"

deb:
	rm -rf build/deb build/tar
	umask 022 && $(MAKE) install DESTDIR=build/deb PREFIX=/usr
	printf 'gpuhealthd (%s) unstable; urgency=medium\n\n  * See the git log for the changes.\n\n -- %s  %s\n' \
		'$(VERSION)' '$(MAINTAINER)' "$$(date -Ru -d @$(SOURCE_DATE_EPOCH))" | gzip -9n | \
		install -m 644 /dev/stdin build/deb/usr/share/doc/gpuhealthd/changelog.gz
	mkdir -p dist
	nfpm=$$(scripts/need go $(NFPM)) && \
		VERSION='$(VERSION)' ARCH=$(ARCH) MAINTAINER='$(MAINTAINER)' SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) \
		$$nfpm package --config packaging/deb/nfpm.yaml --target dist/gpuhealthd_$(VERSION)_$(ARCH).deb
	install -Dt build/tar bin/gpuhealthd
	install -m 644 LICENSE build/manuals/third-party-licenses.gz build/tar
	tar --create --gzip --owner=0 --group=0 --numeric-owner --mtime=@$(SOURCE_DATE_EPOCH) \
		--file dist/gpuhealthd_$(VERSION)_$(ARCH).tar.gz --directory build/tar gpuhealthd LICENSE third-party-licenses.gz
