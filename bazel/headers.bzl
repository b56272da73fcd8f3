"""headers_of: the headers of a cc_library and of its dependencies, sorted by file name."""

def _headers_of_impl(ctx):
    headers = ctx.attr.library[CcInfo].compilation_context.headers.to_list()
    headers = sorted([file for file in headers if file.extension == "h"], key = lambda file: file.basename)
    return [DefaultInfo(files = depset(headers))]

headers_of = rule(
    implementation = _headers_of_impl,
    attrs = {"library": attr.label(providers = [CcInfo])},
)
