/// The nodes of one call of `rank`: the unread end of a context, and then paths from it in depth-first order.
///
/// Add either tails or paths, each in sorted order.
struct PackedTrie {
    /// The nodes whose next token is predicted, and the tokens to score there. A call needs one target.
    struct Wanted {
        var rows: [Int]
        var targetRows = [0]
        var targets = [0]
    }

    let context: ArraySlice<Int>
    private(set) var ids: Ids
    private var positions: [Int]
    /// Nil while a node's subtree may still grow.
    private var subtreeEnds: [Int?]
    /// The context's last token, and the nodes from there to the end of the last path.
    private var branch: [Int]
    private var (targetRows, targets) = ([Int](), Ids())
    /// The last tail, and each of its tokens' places in `targets`.
    private var (lastTail, lastTargets) = (Ids(), [Int]())

    init(_ context: ArraySlice<Int>, start: Int) {
        self.context = context
        ids = Ids(context)
        positions = Array(start..<start + context.count)
        subtreeEnds = context.map { _ in nil }
        branch = [context.count - 1]
    }

    /// What scores the tails.
    var scoring: Wanted { Wanted(rows: Array(branch[0]..<ids.count), targetRows: targetRows, targets: targets) }

    func inputs(_ wanted: Wanted) -> [String: [Int]] {
        [
            "input_ids": ids, "positions": positions, "subtree_end": subtreeEnds.map { $0 ?? ids.count },
            "rows": wanted.rows, "target_rows": wanted.targetRows, "targets": wanted.targets,
        ]
    }

    func hasRoom(for tail: Ids, nodes maxNodes: Int, targets maxTargets: Int) -> Bool {
        ids.count + tail.count - 1 - sharedNodes(with: tail.dropLast()) <= maxNodes
            && targets.count + tail.count - lastTail.commonLength(with: tail) <= maxTargets
    }

    /// Makes each token a node, and returns the last.
    @discardableResult
    mutating func add(path: some Collection<Int>) -> Int {
        let shared = sharedNodes(with: path)
        guard shared < path.count else { return branch[shared] }
        while branch.count > shared + 1 { subtreeEnds[branch.removeLast()] = ids.count }
        for token in path.dropFirst(shared) {
            positions.append(positions[branch[0]] + branch.count)
            branch.append(ids.count)
            ids.append(token)
            subtreeEnds.append(nil)
        }
        return ids.count - 1
    }

    /// Makes each token a target, and all but the last a node. Returns where their scores will be.
    mutating func add(tail: Ids) -> [Int] {
        add(path: tail.dropLast())
        lastTargets.removeLast(lastTargets.count - lastTail.commonLength(with: tail))
        for depth in lastTargets.count..<tail.count {
            lastTargets.append(targets.count)
            targetRows.append(branch[depth] - branch[0])
            targets.append(tail[depth])
        }
        lastTail = tail
        return lastTargets
    }

    private func sharedNodes(with path: some Collection<Int>) -> Int {
        branch.dropFirst().lazy.map { ids[$0] }.commonLength(with: path)
    }
}
