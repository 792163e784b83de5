// Package infracluster connects to infra clusters and caches what is read there. Package cloudprovider acts on them.
//
// A [Connection] caches the kinds that somebody reads, each through one watch. Reads go through an [Access], which
// remembers what was read and wakes its user when any of it changes. So nobody polls, and no controller maps infra
// events to its own objects: having read something is the subscription.
//
// A reconciler gets its Access from a [Connector], which follows the credential and shares connections through a [Pool].
// A program with one fixed credential calls [Open] and [Connection.Await].
//
// A failed read is never "absent". When a kind cannot be watched, reads return a problem that says why, and the user is
// woken when that ends. A cache can still lag, so confirm a miss with [View.Confirm] before acting on it.
package infracluster
