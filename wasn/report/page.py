def render_page(report, folder):
    return ""
