package handlers

var adminAccess = map[string]access{}
