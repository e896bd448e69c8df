package handlers

import "github.com/gin-gonic/gin"

func (s *Server) routeProof(_ *gin.Engine) {}
