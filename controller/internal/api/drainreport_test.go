package api_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
	"sigs.k8s.io/yaml"

	"github.com/shutdownproxy/shutdownproxy/controller/internal/api"
)

// stored is a record with every field, as the collector of f451273 wrote it.
func stored(t *testing.T) string {
	text, err := os.ReadFile("testdata/stored-f451273.json")
	require.NoError(t, err)
	return string(text)
}

// check uses the API server's own validator. A field that the server would silently drop is an error too.
func check(t *testing.T, record string) error {
	text, err := os.ReadFile("../../../charts/shutdownproxy/crds/drainreport.yaml")
	require.NoError(t, err)
	var crd struct {
		Spec struct {
			Versions []struct {
				Name   string
				Schema struct{ OpenAPIV3Schema spec.Schema }
			}
		}
	}
	require.NoError(t, yaml.Unmarshal(text, &crd))
	require.Equal(t, "v1alpha1", crd.Spec.Versions[0].Name)
	schema := &crd.Spec.Versions[0].Schema.OpenAPIV3Schema
	forbidUnknownFields(schema)
	var object any
	require.NoError(t, json.Unmarshal([]byte(record), &object))
	return validate.AgainstSchema(schema, object, strfmt.Default)
}

func forbidUnknownFields(schema *spec.Schema) {
	for name, property := range schema.Properties {
		schema.AdditionalProperties = &spec.SchemaOrBool{Allows: false}
		forbidUnknownFields(&property)
		schema.Properties[name] = property
	}
	if schema.Items != nil {
		forbidUnknownFields(schema.Items.Schema)
	}
}

func TestTheSchemaAcceptsWhatIsAlreadyStored(t *testing.T) {
	require.NoError(t, check(t, stored(t)))
	require.NoError(t, check(t, `{"status": {"latest": [{}], "counted": [{}]}}`), "no field has ever been required")
}

func TestTheSchemaRefusesWhatTheControllerCouldNotRead(t *testing.T) {
	for field, edit := range map[string][2]string{
		"longestLag": {`"longestLag": "400ms"`, `"longestLag": "long"`},
		"lag":        {`"lag": "400ms"`, `"lag": "99999999h"`},
		"drain":      {`"drain": "5s"`, `"drain": 5`},
		"unheardOf":  {`"exitCode"`, `"unheardOf"`},
	} {
		assert.ErrorContains(t, check(t, strings.Replace(stored(t), edit[0], edit[1], 1)), field)
	}
}

func TestAStoredRecordIsWrittenBackUnchanged(t *testing.T) {
	var record api.DrainReport
	require.NoError(t, json.Unmarshal([]byte(stored(t)), &record))
	written, err := json.Marshal(record.DeepCopyObject())
	require.NoError(t, err)
	assert.JSONEq(t, stored(t), string(written))
}
