package api

// Format is a model vendor's shape for tool definitions, calls and results.
type Format string

// The vendors' shapes.
const (
	FormatOpenAI          Format = "openai"
	FormatOpenAIResponses Format = "openai-responses"
	FormatAnthropic       Format = "anthropic"
)

// WaitTool is the tool with which an MCP client collects the result of an action that had to wait.
const WaitTool = "twokey_wait"
