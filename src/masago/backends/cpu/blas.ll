
; The kernel of a library's product, whose workgroup is one tile. blas.py explains it.

; Its arguments are 64-bit fields. The BLAS takes them by address, and reads the low bytes of each.
;    0  the allocations: left, right and result      20  the depth
;    3  for each of those, four fields in bytes:     21  the leading dimensions: left, right and result
;       its offset, and its steps along x, y and z   24  'N' or 'T': left and right
;   15  the BLAS's function                          26  the factors of the product and of the old result
;   16  the columns: in all, and of a tile
;   18  the rows: in all, and of a tile
define void @multiply(ptr %arguments, ptr %scratch, i32 %x, i32 %y, i32 %z) nounwind {
  %left = call ptr @corner(ptr %arguments, i64 0, i32 %x, i32 %y, i32 %z)
  %right = call ptr @corner(ptr %arguments, i64 1, i32 %x, i32 %y, i32 %z)
  %result = call ptr @corner(ptr %arguments, i64 2, i32 %x, i32 %y, i32 %z)
  %columns = alloca i64
  %rows = alloca i64
  call void @side(ptr %columns, ptr %arguments, i64 16, i32 %x)
  call void @side(ptr %rows, ptr %arguments, i64 18, i32 %y)
  %to_function = getelementptr i64, ptr %arguments, i64 15
  %function = load ptr, ptr %to_function
  %depth = getelementptr i64, ptr %arguments, i64 20
  %left_leading = getelementptr i64, ptr %arguments, i64 21
  %right_leading = getelementptr i64, ptr %arguments, i64 22
  %result_leading = getelementptr i64, ptr %arguments, i64 23
  %left_order = getelementptr i64, ptr %arguments, i64 24
  %right_order = getelementptr i64, ptr %arguments, i64 25
  %alpha = getelementptr i64, ptr %arguments, i64 26
  %beta = getelementptr i64, ptr %arguments, i64 27
  ; A BLAS sees each matrix transposed, so the operands change places.
  call void %function(ptr %right_order, ptr %left_order, ptr %columns, ptr %rows, ptr %depth, ptr %alpha,
                      ptr %right, ptr %right_leading, ptr %left, ptr %left_leading, ptr %beta,
                      ptr %result, ptr %result_leading)
  ret void
}

; The first element of a tile's part of a matrix.
define internal ptr @corner(ptr %arguments, i64 %matrix, i32 %x, i32 %y, i32 %z) nounwind {
  %fields = getelementptr [4 x i64], ptr %arguments, i64 %matrix, i64 3
  %offset = call i64 @field(ptr %fields, i64 0)
  %along_x = call i64 @times(ptr %fields, i64 1, i32 %x)
  %along_y = call i64 @times(ptr %fields, i64 2, i32 %y)
  %along_z = call i64 @times(ptr %fields, i64 3, i32 %z)
  %in_plane = add i64 %along_x, %along_y
  %moved = add i64 %in_plane, %along_z
  %total = add i64 %offset, %moved
  %corner = call ptr @address(ptr %arguments, i64 %matrix, i64 %total)
  ret ptr %corner
}

; Stores the length of a tile, of which the last may be short.
define internal void @side(ptr %length, ptr %arguments, i64 %place, i32 %tile) nounwind {
  %fields = getelementptr i64, ptr %arguments, i64 %place
  %extent = call i64 @field(ptr %fields, i64 0)
  %full = call i64 @field(ptr %fields, i64 1)
  %start = call i64 @times(ptr %fields, i64 1, i32 %tile)
  %rest = sub i64 %extent, %start
  %least = call i64 @llvm.umin.i64(i64 %full, i64 %rest)
  store i64 %least, ptr %length
  ret void
}

define internal i64 @times(ptr %fields, i64 %place, i32 %count) nounwind {
  %step = call i64 @field(ptr %fields, i64 %place)
  %wide = zext i32 %count to i64
  %product = mul i64 %step, %wide
  ret i64 %product
}
