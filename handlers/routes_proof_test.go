package handlers

var proofAccess = map[string]access{}
