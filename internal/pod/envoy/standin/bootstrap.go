package standin

import (
	"encoding/json"
	"fmt"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	// A bootstrap names these types, so they must be registered.
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
)

// ParseBootstrap decodes YAML into Envoy's own types, refusing unknown fields, and applies the validation rules of
// Envoy's API to every message in it. The rules do not look inside a typed_config by themselves.
func ParseBootstrap(text []byte) (*bootstrapv3.Bootstrap, error) {
	var tree any
	if err := yaml.Unmarshal(text, &tree); err != nil {
		return nil, err
	}
	asJSON, err := json.Marshal(tree)
	if err != nil {
		return nil, err
	}
	var bootstrap bootstrapv3.Bootstrap
	if err := protojson.Unmarshal(asJSON, &bootstrap); err != nil {
		return nil, err
	}
	return &bootstrap, protorange.Range(bootstrap.ProtoReflect(), func(at protopath.Values) error {
		message, ok := at.Index(-1).Value.Interface().(protoreflect.Message)
		if !ok {
			return nil
		}
		if rules, ok := message.Interface().(interface{ ValidateAll() error }); ok {
			if err := rules.ValidateAll(); err != nil {
				return fmt.Errorf("%v: %w", at.Path, err)
			}
		}
		return nil
	})
}
