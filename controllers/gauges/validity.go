package gauges

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/infracluster"
)

// validity is the life of a credential. It is zero for one that does not expire, or does not tell.
type validity struct{ from, until time.Time }

// validities spare a scrape from parsing a kubeconfig again, which may take a megabyte and serve many clusters. They go by the
// Secret's resource version.
type validities struct{ used, unused map[string]validity }

func (v *validities) forgetUnused() { v.used, v.unused = map[string]validity{}, v.used }

func (v *validities) of(secret *corev1.Secret) validity {
	key := string(secret.UID) + secret.ResourceVersion
	valid, known := v.used[key]
	if !known {
		if valid, known = v.unused[key]; !known {
			valid = validityOf(secret)
		}
		v.used[key] = valid
	}
	return valid
}

func validityOf(secret *corev1.Secret) validity {
	// The strictest policy reads no file. It refuses the kubeconfigs that bridges write, which name the token beside them.
	config, _, err := infracluster.Policy{}.Parse(secret)
	if err != nil {
		return tokenValidity(string(secret.Data[deploy.TokenKey]), secret.CreationTimestamp.Time)
	}
	// An API server goes by the certificate first.
	if chain, err := cert.ParseCertsPEM(config.CertData); err == nil {
		return validity{chain[0].NotBefore, chain[0].NotAfter}
	}
	return tokenValidity(config.BearerToken, secret.CreationTimestamp.Time)
}

// tokenValidity reads the claims of a JSON Web Token. Nothing rests on them but a gauge, so it checks no signature.
func tokenValidity(token string, stored time.Time) validity {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return validity{}
	}
	claims := struct {
		Issued  float64 `json:"iat"`
		Expires float64 `json:"exp"`
	}{Issued: float64(stored.Unix())}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil || json.Unmarshal(payload, &claims) != nil || claims.Expires == 0 {
		return validity{}
	}
	return validity{time.Unix(int64(claims.Issued), 0), time.Unix(int64(claims.Expires), 0)}
}
