package launch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// transport is one user of the network.
type transport struct {
	label    string
	need     Need
	fullMesh bool
	devices  []string // nil: any
}

// planNetwork works out what the connectors and NCCL ask of RDMA. The most
// demanding of them decide.
func (l *Launch) planNetwork(o options, betweenNodes bool) error {
	config, err := kvConfig(o)
	if err != nil {
		return err
	}
	l.KVConnector = config["kv_connector"] != nil
	r := connectorReader{Launch: l}
	if err := r.read(config); err != nil {
		if _, ok := errors.AsType[shapeError](err); ok {
			return fmt.Errorf("%s %w", o[kvTransfer].where, err)
		}
		return err
	}
	if betweenNodes {
		r.add(l.nccl("NCCL between nodes"))
	}

	for _, t := range r.found {
		l.RDMA = max(l.RDMA, t.need)
	}
	var labels, devices []string
	confined := true
	for _, t := range r.found {
		l.FullMesh = l.FullMesh || t.fullMesh
		if t.need == l.RDMA {
			labels, devices = appendNew(labels, t.label), appendNew(devices, t.devices...)
			confined = confined && t.devices != nil
		}
	}
	l.Transport = strings.Join(labels, ", ")
	if confined {
		l.RDMADevices = devices
	}
	return nil
}

func appendNew(list []string, items ...string) []string {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// kvConfig is --kv-transfer-config as vLLM will use it; nil if there is none.
func kvConfig(o options) (object, error) {
	if o.given(kvOffloadSize) { // this replaces any other connector
		if asText(o[kvOffloadBackend].value) == "lmcache" {
			return object{"kv_connector": "LMCacheMPConnector"}, nil
		}
		return object{"kv_connector": "OffloadingConnector"}, nil
	}
	if !o.given(kvTransfer) {
		return nil, nil
	}
	s := o[kvTransfer]
	switch value := s.value.(type) {
	case object:
		return value, nil
	case string:
		config, err := parseObject([]byte(value))
		if err != nil {
			return nil, fmt.Errorf("%s %w", s.where, err)
		}
		return config, nil
	}
	return nil, fmt.Errorf("%s must be a mapping or a JSON object", s.where)
}

// shapeError is a fault within --kv-transfer-config itself.
type shapeError string

func (e shapeError) Error() string { return string(e) }

const maxConnectors = 32

// connectorReader collects the transports of a tree of KV connectors.
type connectorReader struct {
	*Launch
	found []transport
	count int
}

func (r *connectorReader) add(t transport) { r.found = append(r.found, t) }

// localConnectors use memory or disk only.
var localConnectors = []string{
	"SharedStorageConnector", "ExampleConnector", "ExampleHiddenStatesConnector",
	"OffloadingConnector", "SimpleCPUOffloadConnector", "DecodeBenchConnector",
}

func (r *connectorReader) read(config object) error {
	if r.count++; r.count > maxConnectors {
		return shapeError(fmt.Sprintf("has more than %d connectors; remove some", maxConnectors))
	}
	if config["kv_connector"] == nil {
		return nil
	}
	name, ok := config["kv_connector"].(string)
	if !ok {
		return shapeError(`must have a string as kv_connector, such as "NixlConnector"`)
	}
	extra, ok := config["kv_connector_extra_config"].(object)
	if !ok && config["kv_connector_extra_config"] != nil {
		return shapeError("must have an object as kv_connector_extra_config")
	}
	switch {
	case name == "MultiConnector":
		return r.readMulti(extra)
	case name == "MooncakeStoreConnector":
		store, err := r.mooncakeFile()
		if err != nil {
			return err
		}
		if store == nil {
			return errors.New("MooncakeStoreConnector needs MOONCAKE_CONFIG_PATH; set it to the store's JSON file")
		}
		r.add(r.mooncake("Mooncake Store", cmp.Or(asText(store["protocol"]), "rdma"),
			append(words(store["device_name"]), words(store["device_name_per_gpu"])...)))
	case strings.HasPrefix(name, "MooncakeConnector"):
		r.add(r.mooncakeDirect(extra))
	case strings.HasPrefix(name, "Nixl"):
		r.add(r.nixl("NIXL", words(extra["backends"])))
	case name == "LMCacheMPConnector":
		r.note("LMCache's own server process decides whether RDMA is used, and its settings are not in this command")
		r.add(transport{label: "LMCache", need: MayUseRDMA})
	case strings.HasPrefix(name, "LMCacheConnector"):
		return r.readLMCache(extra)
	case name == "P2pNcclConnector" || name == "PyNcclConnector":
		r.add(r.nccl("NCCL between instances"))
	case !slices.Contains(localConnectors, name):
		r.note("the KV connector is not one that gpuhealthd knows, so whether it needs RDMA cannot be told")
		r.add(transport{label: "an unknown KV connector", need: MayUseRDMA})
	}
	return nil
}

func (r *connectorReader) readMulti(extra object) error {
	const malformed = shapeError("must list MultiConnector's connectors as objects in kv_connector_extra_config.connectors")
	children, ok := extra["connectors"].([]any)
	if !ok {
		return malformed
	}
	for _, child := range children {
		config, ok := child.(object)
		if !ok {
			return malformed
		}
		if err := r.read(config); err != nil {
			return err
		}
	}
	return nil
}

// nccl falls back to sockets unless NCCL_NET names its network.
func (l *Launch) nccl(label string) transport {
	switch network := l.env("NCCL_NET"); {
	case strings.EqualFold(network, "IB"):
		return transport{label: label, need: NeedsRDMA}
	case strings.EqualFold(network, "Socket") || l.env("NCCL_IB_DISABLE") == "1":
		return transport{label: label, need: NoRDMA}
	}
	return transport{label: label, need: MayUseRDMA}
}

// nixl uses UCX, which falls back to TCP, unless Mooncake is a back end.
func (l *Launch) nixl(label string, backends []string) transport {
	if slices.ContainsFunc(backends, func(b string) bool { return strings.EqualFold(b, "mooncake") }) {
		return l.mooncake("Mooncake under "+label, "rdma", nil)
	}
	return transport{label: label, need: MayUseRDMA}
}

func (l *Launch) mooncakeDirect(extra object) transport {
	protocol := cmp.Or(asText(extra["mooncake_protocol"]), "rdma")
	if protocol == "tcp" && !l.isSet("MC_FORCE_TCP") {
		// Unlike the store, the transfer engine discovers adapters whatever the protocol.
		l.note("with mooncake_protocol tcp, Mooncake still uses any RDMA adapter that it finds; MC_FORCE_TCP=1 prevents that")
		return transport{label: "Mooncake", need: MayUseRDMA}
	}
	return l.mooncake("Mooncake", protocol, words(extra["device_name"]))
}

// mooncake applies Mooncake's variables. It asks only whether most of them are
// set, so "0" turns one on too.
func (l *Launch) mooncake(label, protocol string, devices []string) transport {
	switch {
	case protocol == "tcp" || l.isSet("MC_FORCE_TCP"):
		return transport{label: label + " over TCP", need: NoRDMA}
	case protocol != "rdma" || l.isSet("MC_FORCE_MNNVL") || l.isSet("MC_INTRANODE_NVLINK"):
		l.note("Mooncake is set to a transport other than rdma or tcp, so whether it needs RDMA cannot be told")
		return transport{label: label, need: MayUseRDMA}
	}
	byName, byTable := l.isSet("MC_ENABLE_DEST_DEVICE_AFFINITY"), truthy(l.env("MC_ENABLE_HCA_PEER_AFFINITY"))
	if byName && byTable {
		l.note("MC_ENABLE_DEST_DEVICE_AFFINITY and MC_ENABLE_HCA_PEER_AFFINITY turn each other off; set only one")
	}
	affinity := byName && !byTable || byTable && !byName && l.env("MC_NIC_PEER_AFFINITY") != ""
	return transport{label: label, need: NeedsRDMA, fullMesh: !affinity, devices: l.mooncakeDevices(devices)}
}

// mooncakeDevices narrows the configured devices by MC_TE_FILTERS.
func (l *Launch) mooncakeDevices(devices []string) []string {
	devices = slices.DeleteFunc(devices, func(d string) bool { return d == "auto-discovery" })
	if filter := words(l.env("MC_TE_FILTERS")); len(devices) == 0 {
		devices = filter
	} else if filter != nil {
		devices = slices.DeleteFunc(devices, func(d string) bool { return !slices.Contains(filter, d) })
		if len(devices) == 0 {
			l.note("MC_TE_FILTERS excludes every device in Mooncake's device_name")
			return nil
		}
	}
	if slices.ContainsFunc(devices, func(d string) bool { return !plainName().MatchString(d) }) {
		l.note("Mooncake's device_name or MC_TE_FILTERS is not a list of device names, so every port counts")
		return nil
	}
	return devices
}

// mooncakeFile reads the store's configuration; nil if no file is named.
func (l *Launch) mooncakeFile() (object, error) {
	const variable = "MOONCAKE_CONFIG_PATH"
	path := l.env(variable)
	if path == "" {
		return nil, nil
	}
	var config object
	data, err := readFile(l.abs(path))
	if err == nil {
		config, err = parseObject(data)
	}
	if err != nil {
		return nil, fmt.Errorf("%s %w", l.describe(variable, path), err)
	}
	return config, nil
}
