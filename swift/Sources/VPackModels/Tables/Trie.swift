/// Byte strings with a number for each. Nodes are numbered breadth first, so a node's children are side by side.
struct Trie: Decodable {
    private let firstChildren: MappedArray<Int32>
    /// The byte that leads to each node.
    private let labels: MappedArray<UInt8>
    /// Negative where no string ends.
    private let values: MappedArray<Int32>

    subscript(key: Bytes) -> Int? {
        guard let match = longestMatch(in: key, from: key.startIndex), match.end == key.endIndex else { return nil }
        return match.value
    }

    /// Reports each string that the text has at `start`, shortest first. `root` continues from an earlier node.
    func matches(in text: Bytes, from start: Int, root: Int = 0, _ found: (_ end: Int, _ value: Int) -> Void) {
        var (node, end) = (root, start)
        while end < text.endIndex, let next = child(of: node, text[end]) {
            (node, end) = (next, end + 1)
            if values[node] >= 0 { found(end, values.number(node)) }
        }
    }

    func longestMatch(in text: Bytes, from start: Int, root: Int = 0) -> (end: Int, value: Int)? {
        var longest: (end: Int, value: Int)?
        matches(in: text, from: start, root: root) { longest = ($0, $1) }
        return longest
    }

    func node(after prefix: [UInt8]) -> Int? {
        prefix.reduce(0) { node, byte in node.flatMap { child(of: $0, byte) } }
    }

    private func child(of node: Int, _ byte: UInt8) -> Int? {
        let children = firstChildren.span(node)
        let child = children.partitionPoint { labels[$0] >= byte }
        return child < children.upperBound && labels[child] == byte ? child : nil
    }
}
