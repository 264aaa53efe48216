package launch

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// lmcacheKeys are the settings that choose LMCache's transports.
var lmcacheKeys = []string{
	"remote_url", "remote_storage_plugins", "storage_plugins", "remote_config_url", "extra_config",
	"enable_pd", "enable_xpyd", "enable_nixl", "enable_p2p", "nixl_backends",
}

// lmcacheConfig layers LMCache's sources: its file, then LMCACHE_KEY variables,
// then "lmcache.KEY" in the connector's own settings.
func (l *Launch) lmcacheConfig(connector object) (object, error) {
	const variable = "LMCACHE_CONFIG_FILE"
	config := object{}
	if path, ok := l.Getenv(variable); ok {
		entries, err := readYAML(l.abs(path))
		if err != nil {
			return nil, fmt.Errorf("%s %w", l.describe(variable, path), err)
		}
		config = toObject(entries)
	}
	for _, key := range lmcacheKeys {
		if value, ok := l.Getenv("LMCACHE_" + strings.ToUpper(key)); ok {
			config[key] = value
		}
		if value, ok := connector["lmcache."+key]; ok {
			config[key] = value
		}
	}
	if raw := asText(config["extra_config"]); raw != "" {
		extra, err := parseObject([]byte(raw))
		if err != nil {
			return nil, fmt.Errorf("LMCache's extra_config (LMCACHE_EXTRA_CONFIG) %w", err)
		}
		config["extra_config"] = extra
	}
	return config, nil
}

func (r *connectorReader) readLMCache(connector object) error {
	config, err := r.lmcacheConfig(connector)
	if err != nil {
		return err
	}
	extra, _ := config["extra_config"].(object)

	backends := words(config["nixl_backends"])
	if backends != nil || truthy(config["enable_pd"]) || truthy(config["enable_xpyd"]) ||
		truthy(config["enable_nixl"]) || truthy(config["enable_p2p"]) {
		r.add(r.nixl("LMCache and NIXL", backends))
	}
	if truthy(extra["enable_nixl_storage"]) {
		r.add(r.nixl("LMCache and NIXL", words(extra["nixl_backend"])))
	}

	remote := asText(config["remote_url"])
	plugins := append(words(config["remote_storage_plugins"]), words(config["storage_plugins"])...)
	isMooncake := func(name string) bool { return strings.HasPrefix(name, "mooncakestore") }
	switch {
	case isMooncake(remote) || slices.ContainsFunc(plugins, isMooncake):
		return r.readLMCacheMooncake(remote, extra)
	case strings.HasPrefix(remote, "infinistore:"):
		r.add(transport{label: "InfiniStore under LMCache", need: MayUseRDMA})
	case plugins != nil || asText(config["remote_config_url"]) != "":
		r.note("LMCache has plugins or remote settings, so whether it needs RDMA cannot be told")
		r.add(transport{label: "LMCache", need: MayUseRDMA})
	}
	return nil
}

// readLMCacheMooncake reads the store's settings from its own file if there is
// one, or else from extra_config. Here the default protocol is TCP.
func (r *connectorReader) readLMCacheMooncake(remote string, extra object) error {
	store, err := r.mooncakeFile()
	if err != nil {
		return err
	}
	if store == nil {
		store = extra
	}
	devices := cmp.Or(asText(store["mooncake_rdma_devices"]), asText(store["device_name"]))
	if u, err := url.Parse(remote); err == nil {
		devices = cmp.Or(u.Query().Get("device"), devices)
	}
	protocol := cmp.Or(asText(store["mooncake_protocol"]), asText(store["protocol"]), "tcp")
	r.add(r.mooncake("Mooncake under LMCache", protocol, words(devices)))
	return nil
}
