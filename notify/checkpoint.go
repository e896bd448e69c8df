package notify

type webhookCheckpoint struct {
	Checkpoint string `json:"checkpoint"`
}

// checkpointLetter has no public key, since one that came with the checkpoint would vouch for nothing.
func checkpointLetter(checkpoint string) letter {
	return letter{
		Title: "A checkpoint of Twokey's audit log", Checkpoint: checkpoint,
		Lead: "Keep this message where Twokey's operators cannot change it. To check that the log still holds " +
			"all that it holds now, save it in a file and run: twokey audit verify --checkpoint FILE",
	}
}
