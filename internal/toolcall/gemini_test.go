package toolcall_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/toolcall"
)

func TestGeminiIsAnsweredUnderTheNameThatItWasGiven(t *testing.T) {
	t.Parallel()
	names := []string{"look", "shop.look", "2fa_reset", "-x", "shop/look", strings.Repeat("a", 65)}
	for _, name := range names {
		definitions, err := toolcall.Definitions(api.FormatGemini, []api.Tool{{Name: name}})
		testenv.Must(t, err)
		var defined struct {
			Name        string `json:"name"`
			Description string `json:"description"`
		}
		testenv.Must(t, json.Unmarshal(definitions[0], &defined))
		testenv.True(t, regexp.MustCompile(`^[A-Za-z_][\w.-]{0,63}$`).MatchString(defined.Name))
		testenv.Equal(t, defined.Description, name) // It may not be empty.
		testenv.Equal(t, toolcall.ToolOf(defined.Name, names), name)
		result := toolcall.Result(api.Action{Done: true, CallFormat: api.FormatGemini, Tool: name})
		testenv.Contains(t, string(result), `"name":"`+defined.Name+`"`)
	}
}
