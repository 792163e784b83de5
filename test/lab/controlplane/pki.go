package controlplane

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"path/filepath"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// KeyPair is a certificate and its key, in PEM.
type KeyPair struct{ Cert, Key []byte }

// TLS returns the pair for use in a tls.Config.
func (k KeyPair) TLS() (tls.Certificate, error) { return tls.X509KeyPair(k.Cert, k.Key) }

// writeKeyPair writes tls.crt and tls.key into a folder of that name, and returns the folder's path.
func (s *Supervisor) writeKeyPair(name string, pair KeyPair) (string, error) {
	if _, err := s.WriteFile(filepath.Join(name, "tls.crt"), pair.Cert); err != nil {
		return "", err
	}
	_, err := s.WriteFile(filepath.Join(name, "tls.key"), pair.Key)
	return s.Path(name), err
}

// Authority is a certificate authority.
type Authority KeyPair

// NewAuthority makes a self-signed authority.
func NewAuthority(name string) (Authority, error) {
	pair, err := issue(&x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}, nil)
	return Authority(pair), err
}

// Serving issues a certificate for localhost, 127.0.0.1 and the given names or addresses.
func (a Authority) Serving(hosts ...string) (KeyPair, error) {
	template := &x509.Certificate{
		// KubeadmControlPlane looks for this name, and TLS clients ignore it.
		Subject:     pkix.Name{CommonName: "kube-apiserver"},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range append([]string{"localhost", Loopback.String()}, hosts...) {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return a.sign(template)
}

// ServerConfig is for a server on loopback in this process.
func (a Authority) ServerConfig() (*tls.Config, error) {
	pair, err := a.Serving()
	if err != nil {
		return nil, err
	}
	certificate, err := pair.TLS()
	return &tls.Config{Certificates: []tls.Certificate{certificate}}, err
}

// Client issues a certificate that an API server takes for the user and groups.
func (a Authority) Client(user string, groups ...string) (KeyPair, error) {
	return a.sign(&x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: groups},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

func (a Authority) sign(template *x509.Certificate) (KeyPair, error) {
	signer, err := KeyPair(a).TLS()
	if err != nil {
		return KeyPair{}, fmt.Errorf("reading the certificate authority: %w", err)
	}
	return issue(template, &signer)
}

// issue makes a key and a certificate for it, self-signed if signer is nil.
func issue(template *x509.Certificate, signer *tls.Certificate) (KeyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return KeyPair{}, err
	}
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.KeyUsage |= x509.KeyUsageDigitalSignature
	template.NotBefore = time.Now().Add(-time.Hour)
	template.NotAfter = time.Now().AddDate(1, 0, 0)
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return KeyPair{}, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	return KeyPair{Cert: pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: der}), Key: keyPEM}, err
}
