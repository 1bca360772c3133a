# Makes a CycloneDX document. The input is a list of components, to which it adds the crates that are linked in.
# $crates has a line "NAME vVERSION|LICENSE|" for each of those, and $lock is Cargo.lock.

def sha256: [{alg: "SHA-256", content: .}];

($lock | [scan("name = \"(.+)\"\nversion = \"(.+)\"\nsource = .+\nchecksum = \"(.+)\"")
    | {key: "\(.[0])@\(.[1])", value: .[2]}] | from_entries) as $checksums
| {
    bomFormat: "CycloneDX",
    specVersion: "1.5",
    version: 1,
    metadata: {component: {type: "file", name: $name, version: $version, hashes: ($sum | sha256)}},
    components: (. + [
        $crates | split("\n")[] | capture("^(?<name>\\S+) v(?<version>[^ |]+)[^|]*\\|(?<license>[^|]+)\\|")
        | "\(.name)@\(.version)" as $id
        | {
            type: "library", name, version, purl: "pkg:cargo/\($id | gsub("\\+"; "%2B"))",
            # Older crates write "MIT/Apache-2.0".
            licenses: [{expression: (.license | gsub(" */ *"; " OR "))}]
        } + if $checksums[$id] then {hashes: ($checksums[$id] | sha256)} else {} end
    ] | unique_by(.purl))
}
