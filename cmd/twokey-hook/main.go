// Command twokey-hook is `twokey hook` by itself. A hook starts twice for each tool call, and this one has far less to load.
package main

import "github.com/twokey/twokey/cmd/internal/hook"

func main() {
	command := hook.Command()
	command.Name = "twokey-hook"
	hook.Main(command)
}
