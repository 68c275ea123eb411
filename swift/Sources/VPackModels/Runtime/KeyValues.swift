import CoreML
import Foundation

/// The sizes of a model's KV cache.
struct CacheShape: Decodable {
    let layers: Int
    let heads: Int
    /// The most tokens that it holds.
    let slots: Int
    let width: Int
}

/// Keys and values, each [layers, rows, heads, slots, width]. Core ML gets views of them, not copies.
///
/// Every value is finite, as a NaN reaches the output even from a slot that is not in use.
final class KeyValues {
    enum Part: Int, CaseIterable {
        case keys, values
    }

    private let shape: [Int]
    private let strides: [Int]
    private let partSize: Int
    private let storage: UnsafeMutablePointer<Float>

    init(_ cache: CacheShape, rows: Int = 1, slots: Int) throws {
        let shape = [cache.layers, rows, cache.heads, slots, cache.width]
        // calloc's pages take memory only once they are written to.
        guard let size = shape.elementCount, let memory = calloc(2 * size, MemoryLayout<Float>.stride) else {
            throw VPackError.coreML("there is no memory for a cache of the shape \(shape)")
        }
        self.shape = shape
        strides = shape.indices.map { shape[($0 + 1)...].reduce(1, *) }
        partSize = size
        storage = memory.bindMemory(to: Float.self, capacity: 2 * size)
    }

    deinit { free(storage) }

    /// Gives the first slots as an input, with the strides of the whole. Nil if the shape does not fit.
    func view(of part: Part, shape wanted: [Int]) throws -> MLMultiArray? {
        guard wanted.count == shape.count, zip(wanted, shape).allSatisfy({ $0 >= 1 && $0 <= $1 }) else { return nil }
        return try MLMultiArray(
            dataPointer: storage + part.rawValue * partSize, shape: wanted.map { NSNumber(value: $0) },
            dataType: .float32, strides: strides.map { NSNumber(value: $0) },
            deallocator: { [self] _ in withExtendedLifetime(self) {} })
    }

    /// Stores the new keys and values of the first tokens of a call's first row, from a slot on.
    func store(_ outputs: Outputs, tokens: Int, at slot: Int) throws {
        for (part, output) in try zip(Part.allCases, [outputs["new_key"], outputs["new_value"]]) {
            let given = output.shape
            guard given.count == 5, (given[0], given[2], given[4]) == (shape[0], shape[2], shape[4]),
                tokens <= given[3], slot + tokens <= shape[3]
            else { throw VPackError.mismatch("a cache of the shape \(given)") }
            try output.withRows { rows in
                try forEachHead { layer, head in
                    let source = layer * rows.strides[0] + head * rows.strides[2]
                    let place = storage + (part.rawValue * partSize + layer * strides[0] + head * strides[2])
                    for token in 0..<tokens {
                        try rows.withRow(from: source + token * rows.strides[3]) { vector in
                            // With no early exit, the compiler tests many values at once.
                            guard vector.reduce(0, { $0 | ($1.isFinite ? 0 : 1) }) == Int32(0) else {
                                throw VPackError.notFinite
                            }
                            _ = UnsafeMutableBufferPointer(start: place + (slot + token) * strides[3], count: shape[4])
                                .update(fromContentsOf: vector)
                        }
                    }
                }
            }
        }
    }

    private func forEachHead(_ work: (_ layer: Int, _ head: Int) throws -> Void) rethrows {
        for layer in 0..<shape[0] {
            for head in 0..<shape[2] { try work(layer, head) }
        }
    }
}
