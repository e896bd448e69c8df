// Command twokey is the operator's tool. Apart from `actions`, it works on the database directly, whether or not a server is running.
package main

import (
	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/app"
)

func main() {
	o := &operator{}
	app.Main(&cli.Command{
		Name:    "twokey",
		Usage:   "manage a Twokey deployment",
		Flags:   o.Flags(),
		Suggest: true,
		Commands: []*cli.Command{
			o.initCommand(), o.doctorCommand(), o.policyCommand(), o.userCommand(), o.agentCommand(), o.actionsCommand(), o.exportCommand(),
			o.auditCommand(), o.eraseCommand(), o.backupCommand(), o.restoreCommand(), o.resumeCommand(), o.migrateCommand(), o.secretCommand(),
		},
	})
}
